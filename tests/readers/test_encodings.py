"""A text file gives its true words, or is refused with the encoding that gives them."""

import pytest

from pclp_jax.errors import UserError
from pclp_jax.readers import Options, classes, read_dataset, text
from tests.label_writers import put

WESTERN = [
    "Größe",
    "niño",
    "São Paulo",
    "café",
    "château",
    "città",
    "men’s",
    "20°C",
    "smørrebrød",
    "œuf",
    "älg",
    "pâté",
]
OTHERS = {
    "cp1250": "kočka štěně čáp",
    "cp1251": "кошка собака птица",
    "cp1253": "γάτα σκύλος πουλί",
    "cp1254": "ağaç köpek kuş",
    "cp1255": "חתול כלב ציפור",
    "cp1256": "قطة كلب طائر",
    "cp1257": "šuo katė paukštis",
    "mac_roman": "café forêt château",
    "koi8_r": "кошка собака птица",
    "cp932": "猫 犬 鳥",
    "big5": "貓 狗 鳥",
    "gbk": "汽车 河流 鸟",
    "euc_kr": "고양이 개 새",
}
# Known failures, where this is a file's only word that is not ASCII: the first two are refused, the others misread.
MISSED_BY_CHARDET = {("cp1252", "château"), ("cp1252", "pâté"), ("mac_roman", "café"), ("cp932", "猫")}


def table(path, words, encoding, rows):
    lines = (f"{n}.5;{words[n % len(words)]}\r\n" for n in range(rows))
    return put(path / "t.csv", ("size;tags\r\n" + "".join(lines)).encode(encoding))


def expect_chardet_to_miss(request, encoding, words):
    if (encoding, *words) in MISSED_BY_CHARDET:
        request.applymarker(pytest.mark.xfail(strict=True, reason="chardet cannot tell from this one word"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("words", [*([word] for word in WESTERN), WESTERN])
def test_western_and_unicode_files_need_no_setting(request, tmp_path, caplog, encoding, words):
    expect_chardet_to_miss(request, encoding, words)
    assert set(read_dataset(table(tmp_path, words, encoding, 2 * len(words))).classes) == set(words)
    assert "encoding" not in caplog.text


@pytest.mark.parametrize("encoding", OTHERS)
@pytest.mark.parametrize(("count", "rows"), [(1, 2), (3, 3), (3, 300)])
def test_another_code_page_is_never_read_as_other_words(request, tmp_path, encoding, count, rows):
    words = OTHERS[encoding].split()[:count]
    expect_chardet_to_miss(request, encoding, words)
    path = table(tmp_path, words, encoding, rows)
    with pytest.raises(UserError, match=r"data\.encoding"):
        read_dataset(path)
    assert set(read_dataset(path, Options(encoding=encoding)).classes) == set(words)


@pytest.mark.parametrize(
    ("encoding", "words"), [("cp1257", "ābols suns kaķis"), ("cp1254", "kedi çiçek kuş dağ"), ("cp1250", "koń góra")]
)
def test_words_that_could_be_western_spelling_are_refused(tmp_path, encoding, words):
    with pytest.raises(UserError, match=r"data\.encoding"):
        read_dataset(table(tmp_path, words.split(), encoding, 30))


def test_the_refusal_shows_the_words_that_each_encoding_gives(tmp_path):
    with pytest.raises(UserError, match=r"(?s)encoding=cp1250\s+gives kočka, štěně, čáp.*cp1252\s+gives koèka"):
        read_dataset(table(tmp_path, OTHERS["cp1250"].split(), "cp1250", 6))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_an_accent_far_into_a_file_counts(tmp_path, encoding):
    assert text.read(put(tmp_path / "t.txt", ("cat\n" * 100_000 + "café").encode(encoding))).endswith("café")


def test_the_setting_reaches_a_list_of_classes_unless_that_is_unicode(tmp_path):
    for encoding in ("cp932", "utf-8"):
        assert list(classes.read(str(put(tmp_path / "c.txt", "猫\n犬".encode(encoding))), "cp932")) == ["猫", "犬"]


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16", "cp932"])
def test_the_setting_does_not_garble_a_table_that_is_unicode(tmp_path, saved_as):
    assert read_dataset(table(tmp_path, ["猫"], saved_as, 2), Options(encoding="cp932")).classes == ("猫",)


def test_an_encoding_that_passes_for_ascii_can_be_named(tmp_path):
    assert read_dataset(table(tmp_path, ["猫"], "iso2022_jp", 2), Options(encoding="iso2022_jp")).classes == ("猫",)


def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path):
    document = '<?xml version="1.0" encoding="Shift_JIS"?><name>猫</name>'
    assert text.read_xml(put(tmp_path / "a.xml", document.encode("cp932"))).text == "猫"


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_deep_nesting_is_refused_by_name(tmp_path, opening, closing):
    nested = opening * 100_000 + "1" + closing * 100_000
    for read in (text.read_json, text.read_yaml):
        with pytest.raises(UserError, match="nested"):
            read(put(tmp_path / "deep", nested))
    cell = opening * 5000 + "1" + closing * 5000
    with pytest.raises(UserError, match=r"line 2.*nested"):
        read_dataset(put(tmp_path / "t.tsv", f"size\ttags\n.5\t{cell}\n"))
