"""What the server answers for pictures and rows, good and bad."""

import json
import struct
import zlib

import numpy as np
import pi_heif
import pytest
import requests
from PIL import Image

from pclp_jax.data import decoding
from pclp_jax.model import Model
from tests.serving.client import ROW, encoded, health, photo, post, probabilities
from tests.serving.conftest import COLUMNS
from tests.support import ROOT, pclp

FIELD = b'Content-Disposition: form-data; name="a"\r\n\r\n'


def png_header(width, height, bits=8):
    """A PNG file that claims a size, and has no pixels."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, bits, 2, 0, 0, 0), b"IDAT", b"IEND"]
    framed = [struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_a_form_gets_what_predict_writes_and_nothing_is_stored(
    serve, picture_run, picture_model, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path / "cache"))
    (tmp_path / "new").mkdir()
    files = {f"{number} é.png": photo(number) for number in range(4)}
    files["noise.png"] = encoded(Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 300, 3), dtype="B")))
    answers = post(serve(picture_model), files=[("file", each) for each in files.items()]).json()["predictions"]
    assert not (tmp_path / "cache").exists()

    for name, data in files.items():
        (tmp_path / "new" / name).write_bytes(data)
    pclp(capsys, "predict", f"--model={picture_run}", f"--input={tmp_path}/new", f"--output={tmp_path}/tags.json")
    assert any(answer["tags"] for answer in answers)
    assert answers == [
        {"file": row["file"], "tags": row["labels"], "probabilities": {c: row[c] for c in picture_model.classes}}
        for row in json.loads((tmp_path / "tags.json").read_text("utf-8"))
    ]


def test_a_body_is_a_picture_whatever_its_type_and_in_chunks_too(serve, picture_model):
    address, data = serve(picture_model), photo(1)
    types = (None, "image/jpeg", "application/x-www-form-urlencoded", "application/json")
    responses = [post(address, data, headers={"Content-Type": kind}) for kind in types]
    for response in (*responses, post(address, iter([data[:100], data[100:]]))):
        np.testing.assert_allclose(probabilities(response), picture_model.predict_proba(data), rtol=1e-5)


def test_bad_pictures_in_a_form_spoil_no_others(serve, picture_model):
    parts = {"text": b"hello", "one": photo(1), "cut": photo(2)[:200], "huge": png_header(9000, 9000), "two": photo(2)}
    response = post(serve(picture_model), files=parts)
    answers = response.json()["predictions"]
    assert [each["file"] for each in answers] == list(parts)
    assert "not a picture" in answers[0]["error"]
    assert "truncated" in answers[2]["error"]
    assert "9,000 by 9,000" in answers[3]["error"]
    np.testing.assert_allclose(probabilities(response), picture_model.predict_proba([photo(1), photo(2)]), rtol=1e-5)


def test_a_path_or_an_address_is_only_text(serve, picture_model, tmp_path):
    address, path = serve(picture_model), tmp_path / "secret.png"
    path.write_bytes(photo(1))
    for text in (str(path), f"{address}/health"):
        for options in ({"data": text}, {"json": text}, {"json": [text]}, {"files": {"file": (None, text)}}):
            response = post(address, **options)
            assert (response.status_code, "not a picture" in response.json()["error"]) == (422, True)


def test_what_could_take_gigabytes_or_run_code_is_never_decoded(serve, picture_model, monkeypatch):
    opened = []
    monkeypatch.setattr(pi_heif, "HeifImageFile", opened.append)
    monkeypatch.setattr(decoding, "decode", lambda *given: opened.append(given))
    address = serve(picture_model)
    jpeg = encoded(Image.new("RGB", (257, 257)), "JPEG").replace(b"\x08\x01\x01\x01\x01", b"\x08\x27\x10\x27\x10")
    for data in (png_header(4200, 4200), png_header(3000, 3000, bits=16), png_header(1, 70_000), jpeg):
        response = post(address, data)
        assert (response.status_code, "pixels" in response.json()["error"]) == (413, True)
    assert "no HEIC" in post(address, (ROOT / "tests/stored/heic/plain.heic").read_bytes()).json()["error"]
    assert opened == []


@pytest.mark.parametrize(
    ("body", "boundary", "status", "cause"),
    [
        (b"--b--\r\n", "; boundary=b", 422, "empty"),
        (b"--b\r\n" + FIELD + b"abc", "; boundary=b", 422, "malformed"),
        (
            b"--b\r\n" + b"a: b\r\n" * 50_000 + FIELD + b"x\r\n--b--",
            "; boundary=b",
            422,
            "malformed",
        ),
        (b"abc", "", 422, "boundary"),
        ((b"--b\r\n" + FIELD + b"x\r\n") * 65 + b"--b--", "; boundary=b", 413, "64"),
    ],
    ids=["empty", "cut short", "endless headers", "no boundary", "too many"],
)
def test_a_bad_form_is_refused(serve, picture_model, body, boundary, status, cause):
    response = post(serve(picture_model), body, headers={"Content-Type": f"multipart/form-data{boundary}"})
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_rows_in_each_spelling_get_the_models_tags_under_its_rules(serve, table_model, table):
    x = table.test.inputs.matrix[:40].copy()
    x[0, 1], x[1], x[2] = np.nan, np.nan, 0
    lists = [[None if np.isnan(value) else value for value in row] for row in x.tolist()]
    objects = [{"id": "ignored", **dict(reversed(list(zip(COLUMNS, row, strict=True))))} for row in lists]
    expected = [[name for name, has in zip("abcd", row, strict=True) if has] for row in table_model.predict(x)]
    assert {"a", "b", "c"} == {tag for tags in expected for tag in tags}
    address = serve(table_model)
    for body in (lists, {"rows": lists}, objects, {"rows": objects}):
        response = post(address, json.dumps(body))
        assert [(each["row"], each["tags"]) for each in response.json()["predictions"]] == list(enumerate(expected))
        np.testing.assert_allclose(probabilities(response), table_model.predict_proba(x), atol=2e-6)
    np.testing.assert_allclose(
        probabilities(post(address, json=[[0] * 12])), table_model.predict_proba(x)[2:3], atol=2e-6
    )


def test_bad_rows_are_refused_with_their_place(serve, table_model):
    address, rest = serve(table_model), ", 0" * 11
    not_numbers = ('"1"', '"/tmp/a.png"', "NaN", "-Infinity", "1e39", "9" * 5000, "[1]", "{}")
    causes = {f"[{ROW}, [{value}{rest}]]": "Row 1, column 'x0' is not a finite number" for value in not_numbers}
    causes |= {
        "[[1, 2]]": "has 2 values, and the model takes 12",
        str(ROW): "Row 0 is not a list",
        '["a.png"]': "Row 0 is not a list",
        '[{"x0": 1}]': "lacks the columns x1, x2",
        '[{"x0": 1, "x0": 2}]': "'x0' twice",
        f'{{"rows": [{ROW}], "known": []}}': "nothing else",
        "[]": "one or more rows",
        "": "not valid",
        photo(1): "takes a table's rows as JSON",
        "[" * 200_000: "nested too deeply",
    }
    for body, cause in causes.items():
        response = post(address, body)
        assert response.status_code == 422, cause
        assert cause in response.json()["error"]
    assert post(address, json=[ROW] * 1001).status_code == 413


def test_an_example_on_which_the_model_fails_spoils_no_others(serve, table_model, monkeypatch):
    stream, expected = Model.stream, table_model.predict_proba([ROW])

    def failing(model, inputs):
        if (inputs.matrix == 7).any():
            raise MemoryError
        return [
            np.full(4, np.nan) if row[0] == 8 else each
            for row, each in zip(inputs.matrix, stream(model, inputs), strict=True)
        ]

    monkeypatch.setattr(Model, "stream", failing)
    response = post(serve(table_model), json=[[7] * 12, ROW, [8] * 12])
    assert ["error" in each for each in response.json()["predictions"]] == [True, False, True]
    np.testing.assert_allclose(probabilities(response), expected, rtol=1e-5)


def test_health_describes_the_model_and_other_mistakes_get_json(serve, table_model):
    address = serve(table_model)
    about = health(address).json()
    assert (about["columns"], list(about["thresholds"]), about["withheld"]) == (COLUMNS, list("abcd"), ["d"])
    for status, response in {
        404: requests.get(address, timeout=30),
        405: requests.get(f"{address}/predict", timeout=30),
        400: post(address, json=[ROW], params={"precision": 0.9}),
        415: post(address, json=[ROW], headers={"Content-Encoding": "gzip"}),
    }.items():
        assert (response.status_code, list(response.json())) == (status, ["error"])
