"""`pclp predict` in bulk: its inputs, its shards, and going on after a stop."""

import functools
import gzip
import http.server
import io
import shutil
import signal
import socket
import tarfile
import threading
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pclp_jax
from pclp_jax import main
from pclp_jax.data import table as tables
from pclp_jax.errors import UserError
from pclp_jax.model import Model
from pclp_jax.outputs import progress
from pclp_jax.readers import Options, read_dataset
from pclp_jax.readers.bulk import stream
from tests.support import ROOT, finish, fit, flags, pclp, photo, read_csv, spawn, table, write

NAMES = [f"{number:02}.png" for number in range(23)] + ["sub/a, é.png"]


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny_weights):
    """Pictures in `photos`, a model of them in `run`, and a model of 12 features in `rows`."""
    home = tmp_path_factory.mktemp("bulk")
    (home / "photos/sub").mkdir(parents=True)
    for seed, name in enumerate(NAMES):
        photo(seed).save(home / "photos" / name)
    tags = "".join(f"{name},{'odd' if number % 2 else 'even'}\n" for number, name in enumerate(NAMES[:12]))
    data = {"path": home / "photos", "labels": write(home / "tags.csv", f"file,tags\n{tags}")}
    changes = {"method": "ridge", "data": data, "backbone": {"name": "tiny", "weights": tiny_weights, "image_size": 32}}
    assert main.main(["--config=fast", *flags(changes), f"--workdir={home}/run"]) == 0
    fit(table(rows=60), method="ridge")[0].model.save(home / "rows")
    return home


@pytest.fixture(scope="module")
def expected(home):
    return pclp_jax.load(home / "run").predict_proba([home / "photos" / name for name in NAMES])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(stream, "BLOCK_PICTURES", 5)
    monkeypatch.setattr(tables, "_BLOCK_ROWS", (16, 16))
    monkeypatch.chdir(tmp_path)
    yield
    memory = fsspec.filesystem("memory")
    if memory.exists("/bucket"):
        memory.rm("/bucket", recursive=True)


@pytest.fixture
def predict(home, capsys):
    def command(source, *more, output="out.csv", model="run", status=0):
        arguments = [f"--model={home / model}", f"--input={source}", f"--output={output}"]
        return pclp(capsys, "predict", *arguments, *more, status=status)

    return command


@pytest.fixture
def scored(monkeypatch):
    """The number of examples in each call of a model. It is stopped, as by Ctrl-C, once they pass `limit`."""

    class Calls(list):
        limit = np.inf

    calls, original = Calls(), Model.stream

    def counted(model, inputs, distributed=False):
        calls.append(0)
        for result in original(model, inputs, distributed):
            if sum(calls) >= calls.limit:
                raise KeyboardInterrupt
            calls[-1] += 1
            yield result

    monkeypatch.setattr(Model, "stream", counted)
    return calls


@pytest.fixture
def served(tmp_path):
    """The address at which a server on loopback offers the test's folder. It fails on a name with "flaky"."""

    class Files(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(503) if "flaky" in self.path else super().send_head()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def written(path="out.csv"):
    """The names and the probabilities in a table of predictions."""
    frame = pd.read_csv(path, encoding="utf-8-sig", dtype={0: str})
    return frame.iloc[:, 0].tolist(), frame.iloc[:, 1:-2].to_numpy()


def assert_written(names, probabilities):
    got_names, got = written()
    assert got_names == names
    np.testing.assert_allclose(got, probabilities, atol=1e-5)


def tar(path, home, names, mode="w"):
    Path(path).parent.mkdir(exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name in names:
            archive.add(home / "photos" / name, f"./{name}")
            archive.add(home / "tags.csv", f"{name}.cls")
            archive.add(home / "tags.csv", f"__MACOSX/._{name}")
    return path


def parquet(path, home, names):
    Path(path).parent.mkdir(exist_ok=True)
    cells = [{"bytes": (home / "photos" / name).read_bytes(), "path": name} for name in names]
    pq.write_table(pa.table({"image": cells}), path, row_group_size=7)
    return path


def in_memory(path):
    for file in (each for each in [Path(path), *Path(path).rglob("*")] if each.is_file()):
        fsspec.filesystem("memory").pipe_file(f"/bucket/{file.relative_to(Path(path).parent)}", file.read_bytes())
    return f"memory://bucket/{Path(path).name}"


@pytest.mark.parametrize("kind", ["folder", "bucket", "tar", "tar.gz", "remote tar", "served tar", "zip", "pattern"])
def test_the_same_pictures_give_the_same_rows_from_anywhere(kind, home, expected, predict, served):
    def zipped():
        with zipfile.ZipFile("all.zip", "w") as archive:
            for name in NAMES:
                archive.write(home / "photos" / name, name)
        return "all.zip"

    source = {
        "folder": lambda: home / "photos",
        "bucket": lambda: in_memory(home / "photos") + "/",
        "tar": lambda: tar("all.tar", home, NAMES),
        "tar.gz": lambda: tar("all.tar.gz", home, NAMES, "w:gz"),
        "remote tar": lambda: in_memory(tar("all.tar", home, NAMES)),
        "served tar": lambda: f"{served}/{tar('all.tar', home, NAMES)}?signature=1",
        "zip": zipped,
        "pattern": lambda: f"{home}/photos/**/*.png",
    }[kind]()
    assert predict(source) == {"output": "out.csv", "rows": 24, "skipped": []}
    assert_written(NAMES, expected)


@pytest.mark.parametrize("where", ["here", "pattern", "range", "bucket", "served"])
@pytest.mark.parametrize("pack", [tar, parquet])
def test_shards_of_pictures_are_read_in_order(pack, where, home, expected, predict, served):
    ending = pack.__name__
    for number in range(2):
        pack(f"data/{number}.{ending}", home, NAMES[10 * number : 10 * number + 10])
    sources = {"here": "data", "pattern": f"data/*.{ending}", "bucket": in_memory("data"), "served": f"{served}/data/"}
    predict((sources | {"range": f"{served}/data/{{0..1}}.{ending}"})[where])
    prefix = {tar: "{}.tar/", parquet: "" if where == "here" else "{}/"}[pack]
    assert_written([prefix.format(row // 10) + name for row, name in enumerate(NAMES[:20])], expected[:20])


def test_brackets_and_spaces_in_names_are_no_pattern_and_no_part_of_an_address(home, expected, predict, served):
    folder, name = Path("photos [2024]"), "#1 é 100%.png"
    folder.mkdir()
    shutil.copy(home / "photos/03.png", folder / name)
    write(folder / "list.txt", name)
    web = f"{served}/photos%20%5B2024%5D"
    for source in (f"{folder}/*.png", in_memory(folder), folder.absolute().as_uri(), f"{web}/", f"{web}/list.txt"):
        predict(source)
        assert_written([name], expected[[3]])
    assert "write ./ before it" in predict("~$list.xlsx", status=2)


LISTS = {
    "list.txt": lambda paths: "\r\n".join([*paths, "", ""]).encode("utf-16"),
    "quoted.txt": lambda paths: "\n".join(f'"{path}"' for path in paths).encode("utf-8-sig"),
    "list.txt.gz": lambda paths: gzip.compress("\n".join(paths).encode()),
    "one.csv": lambda paths: pd.DataFrame({"path": paths}).to_csv(index=False).encode(),
    "wide.csv": lambda paths: pd.DataFrame({"who": "me", "shot": paths}).to_csv(sep=";").encode("cp1252"),
    "list.parquet": lambda paths: pd.DataFrame({"n": 1, "shot": paths}).to_parquet(),
    "list.jsonl": lambda paths: pd.DataFrame({"shot": paths}).to_json(orient="records", lines=True).encode(),
}


@pytest.mark.parametrize("name", LISTS)
def test_a_list_gives_its_pictures_in_its_order(name, home, expected, predict):
    paths = [str(home / "photos" / each) for each in NAMES[::-1]]
    Path(name).write_bytes(LISTS[name](paths))
    predict(name)
    assert_written(paths, expected[::-1])


def test_relative_paths_start_beside_the_list_or_here_and_never_at_a_guess(home, expected, predict):
    shutil.copytree(home / "photos", "lists/photos")
    write(Path("lists/a.txt"), "photos\\01.png\nphotos/gone.png\n")
    assert predict("lists/a.txt")["skipped"] == ["photos/gone.png"]
    assert_written(["photos\\01.png"], expected[[1]])
    predict(in_memory("lists") + "/a.txt")
    assert_written(["photos\\01.png"], expected[[1]])
    shutil.copytree(home / "photos", "photos")
    assert "both beside it and in the current folder" in predict("lists/a.txt", status=2)
    shutil.rmtree("lists/photos")
    predict("lists/a.txt")
    assert_written(["photos\\01.png"], expected[[1]])


def test_a_table_with_two_columns_of_pictures_or_none_asks_which(home, expected, predict):
    write(Path("t.csv"), f"small,large\n{home}/photos/00.png,{home}/photos/01.png\n")
    assert "file_column='large'" in predict("t.csv", status=2)
    predict("t.csv", "--config.data.file_column=large")
    assert_written([f"{home}/photos/01.png"], expected[[1]])
    assert "no column of their paths" in predict(write(Path("x.csv"), "a,b\n1,2\n"), status=2)


def test_a_missing_address_is_skipped_and_a_failing_server_stops_the_work(home, expected, predict, served):
    shutil.copy(home / "photos/02.png", "a.png")
    shutil.copy(ROOT / "tests/stored/heic/plain.heic", "heic.png")  # Its decoder is kept from strangers' files.
    addresses = [f"{served}/{name}.png" for name in ("a", "gone", "heic", "flaky")]
    write(Path("list.txt"), "\n".join(addresses))
    assert "flaky.png cannot be reached" in predict("list.txt", status=2)
    assert not Path("out.csv").exists()
    assert predict("list.txt", "--config.data.skip_bad=True")["skipped"] == addresses[1:]
    assert_written(addresses[:1], expected[[2]])
    assert "no picture files on this machine" in predict("list.txt", "--xmp", status=2)


@pytest.mark.parametrize("kept", [700, 1536, 0.5])
def test_a_tar_file_that_is_cut_short_is_not_taken_for_a_whole_one(kept, home, predict):
    content = Path(tar("all.tar", home, NAMES)).read_bytes()
    between_members = tarfile.TarFile(fileobj=io.BytesIO(content)).getmembers()[6].offset
    Path("all.tar").write_bytes(content[: between_members if kept == 0.5 else between_members + kept])
    assert "all.tar is cut short" in predict("all.tar", status=2)


def test_what_is_not_there_is_named(predict):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for source in ("gone/*.tar", "memory://gone", f"http://127.0.0.1:{unused.getsockname()[1]}/a.tar", "odd://a"):
            assert source in predict(source, status=2)
    assert list(Path().iterdir()) == []


def features(count=70):
    return np.random.default_rng(3).standard_normal((count, 12)).astype(np.float32)


def save_table(path, x):
    frame = pd.DataFrame(x, columns=[f"f{j}" for j in range(12)])
    savers = {
        ".csv": lambda: frame.to_csv(path, index=False),
        ".parquet": lambda: frame.to_parquet(path, row_group_size=30),
        ".npy": lambda: np.save(path, np.asfortranarray(x) if "column" in str(path) else x),
        ".npz": lambda: np.savez_compressed(path, X=x[:3], X_test=x),
    }
    savers[Path(path).suffix]()
    return path


@pytest.mark.parametrize("name", ["x.csv", "x.parquet", "x.npy", "by_column.npy", "x.npz"])
def test_a_table_goes_through_the_model_a_block_at_a_time(name, home, predict, scored):
    expected = pclp_jax.load(home / "rows").predict_proba(features())
    for source in (save_table(name, features()), in_memory(name)):
        predict(source, model="rows")
        assert_written([str(row) for row in range(70)], expected)
    assert scored == [16, 16, 16, 16, 6] * 2

    faulty = features()
    faulty[40, 2] = np.inf
    message = predict(in_memory(save_table(name, faulty)), model="rows", status=2)
    assert f"memory://bucket/{name}" in message
    assert "feature 3 of row 41" in message


def test_one_blank_id_does_not_turn_the_others_into_row_numbers(predict):
    pd.DataFrame(features(3)).add_prefix("f").assign(id=["101", "", "103"]).to_csv("x.csv", index=False)
    predict("x.csv", model="rows")
    assert [row["row"] for row in read_csv("out.csv")] == ["101", "", "103"]


def test_the_parts_of_a_table_are_one_input(home, predict):
    Path("parts").mkdir()
    for number in range(2):
        save_table(f"parts/{number}.parquet", features()[20 * number : 20 * number + 20])
    write(Path("parts/_SUCCESS"), "")
    predict("parts", model="rows")
    names = [f"{row // 20}.parquet/{row % 20}" for row in range(40)]
    assert_written(names, pclp_jax.load(home / "rows").predict_proba(features()[:40]))


def test_parquet_output_holds_what_csv_does_and_no_labels(home, predict):
    predict(home / "photos")
    for _ in range(2):
        predict(home / "photos", output="out.parquet")
    frame, plain = pd.read_parquet("out.parquet"), pd.read_csv("out.csv", encoding="utf-8-sig", keep_default_na=False)
    pd.testing.assert_frame_equal(frame.assign(labels=frame["labels"].str.join(";")), plain, check_dtype=False)
    with pytest.raises(UserError, match="holds a model's predictions"):
        read_dataset(home / "photos", Options(labels="out.parquet"))


def test_a_remote_output_is_written_and_never_replaced(home, predict):
    predict(home / "photos")
    assert predict(home / "photos", output="memory://bucket/out.csv")["output"] == "memory://bucket/out.csv"
    assert fsspec.filesystem("memory").cat("/bucket/out.csv") == Path("out.csv").read_bytes()
    assert "not replaced" in predict(home / "photos", output="memory://bucket/out.csv", status=2)


@pytest.mark.parametrize("kind", ["folder", "one tar", "many tars", "table", "known labels"])
def test_shards_together_give_the_rows_of_one_run(kind, home, predict, scored):
    source, more, model = home / "photos", [], "rows" if kind == "table" else "run"
    if kind == "table":
        source = save_table("x.csv", features())
    elif kind == "known labels":
        source, more = tar("all.tar", home, NAMES), [f"--labels={home}/tags.csv"]
    elif kind == "one tar":
        source = tar("all.tar", home, NAMES)
    elif kind == "many tars":
        source = [Path(tar(f"data/{n:02}.tar", home, NAMES[2 * n : 2 * n + 2])).parent for n in range(12)][-1]
    count = predict(source, *more, model=model)["rows"]
    for number in range(3):
        assert 0 < predict(source, *more, f"--shard={number}/3", output="{shard}.csv", model=model)["rows"] < count
    lines = [Path(f"{name}.csv").read_text("utf-8-sig").splitlines()[1:] for name in ("out", 0, 1, 2)]
    assert sorted(lines[0]) == sorted(lines[1] + lines[2] + lines[3])
    assert sum(scored) == 2 * count
    if more:
        assert [row["odd"] for row in read_csv("out.csv")[1:12:2]] == ["1"] * 6


def test_a_picture_stays_in_its_shard_when_others_come_and_go(home, predict):
    shutil.copytree(home / "photos", "photos")
    predict("photos", "--shard=1/3")
    before = written()[0]
    Path("photos", next(name for name in NAMES if name not in before)).unlink()
    predict("photos", "--shard=1/3")
    assert written()[0] == before
    assert "holds shard 1/3" in predict("photos", "--shard=2/3", status=2)
    assert "from 0 to N - 1" in predict("photos", "--shard=3/3", status=2)


def test_an_empty_shard_writes_a_table_with_the_same_columns(home, predict):
    counts = [predict(home / "photos/00.png", f"--shard={n}/2", output=f"out/{n}.parquet")["rows"] for n in (0, 1)]
    assert sorted(counts) == [0, 1]
    assert pq.read_schema("out/0.parquet") == pq.read_schema("out/1.parquet")


@pytest.mark.parametrize("kind", ["folder", "bucket", "tar", "table"])
def test_a_stopped_prediction_goes_on_where_it_was(kind, home, predict, scored):
    sources = {"folder": home / "photos", "bucket": in_memory(home / "photos"), "tar": tar("all.tar", home, NAMES)}
    source, model = (save_table("x.npy", features()), "rows") if kind == "table" else (sources[kind], "run")
    count = predict(source, output="plain.csv", model=model)["rows"]
    scored.clear()
    scored.limit = 18
    predict(source, output="out/a.csv", model=model, status=128 + signal.SIGINT)
    scored.limit = np.inf
    assert predict(source, output="out/a.csv", model=model)["resumed"] == 18
    assert sum(scored) == count
    assert Path("out/a.csv").read_bytes() == Path("plain.csv").read_bytes()
    assert [path.name for path in Path("out").iterdir()] == ["a.csv"]


def test_nothing_stale_or_spoiled_is_resumed(home, expected, predict, scored):
    shutil.copytree(home / "photos", "photos")
    scored.limit = 10
    predict("photos", status=128 + signal.SIGINT)
    shutil.copy("photos/20.png", "photos/01.png")
    (saved,) = Path().glob(".pclp-progress-*/2-classes")
    saved.write_bytes(saved.read_bytes()[:12] + b"spoiled!" + saved.read_bytes()[20:-3])  # The first and the tenth.
    scored.limit = np.inf
    assert predict("photos")["resumed"] == 7
    assert_written(NAMES, expected[[0, 20, *range(2, 24)]])

    scored.limit = sum(scored) + 10
    predict("photos", status=128 + signal.SIGINT)
    pclp_jax.load(home / "run").with_thresholds(0.9).save("other")
    scored.limit = np.inf
    assert "resumed" not in predict("photos", model=Path("other").absolute())


def test_two_predictions_do_not_write_one_output(home, predict):
    with progress.kept_in(Path(), "out.csv", "", 2):
        assert "Another prediction is writing out.csv" in predict(home / "photos", status=2)


def test_a_killed_prediction_goes_on_and_leaves_nothing_behind(home, predict, tmp_path):
    program = (
        "import os, sys; from pclp_jax import main; from pclp_jax.outputs import progress\n"
        "add, progress._SECONDS_UNSAVED, added = progress.Progress.add, -1, []\n"
        "def dying(*given): added.append(add(*given)); len(added) == 4 and os.kill(os.getpid(), 9)\n"
        "progress.Progress.add = dying; main.run()"
    )
    arguments = [f"--model={home}/run", f"--input={home}/photos", f"--output={tmp_path}/out/a.parquet", "--shard=0/3"]
    finish(spawn("-c", program, "predict", *arguments), status=-signal.SIGKILL)
    assert predict(home / "photos", "--shard=0/3", output="out/a.parquet")["resumed"] == 4
    predict(home / "photos", "--shard=0/3", output="plain.parquet")
    assert pq.read_table("out/a.parquet") == pq.read_table("plain.parquet")
    assert [path.name for path in Path("out").iterdir()] == ["a.parquet"]


def test_features_are_kept_only_when_asked_for(home, predict, monkeypatch, tmp_path):
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path / "cache"))
    for more, entries in (([], 0), (["--keep-features"], 24)):
        predict(home / "photos", *more)
        assert len(list(tmp_path.glob("cache/features-1/*/??/*"))) == entries
