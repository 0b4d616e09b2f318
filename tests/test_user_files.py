import gzip
import random
import zlib

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from elbowroom.errors import UserError
from elbowroom.user_files import Decoded, decode

GERMAN = "Name;Stadt;Preis\r\nMüller;Köln;12,50 €\r\nWeiß;Zürich;3,00 €\r\n"
JAPANESE = "名前,住所,場所\r\n山田,東京都,C:\\書類\r\n佐藤,大阪府,~/写真\r\n"
PLAIN_ROWS = "1,Smith,London\r\n" * 70_000


@pytest.mark.parametrize("repeats", [1, 5000])
@pytest.mark.parametrize(
    ("text", "codec", "shown"),
    [
        (GERMAN, "utf-8", ""),
        (GERMAN, "utf-8-sig", ""),
        (GERMAN, "utf-16", "UTF-16"),
        (GERMAN, "utf-16-le", "UTF-16-LE"),
        (GERMAN, "utf-16-be", "UTF-16-BE"),
        (GERMAN, "cp1252", "Windows-1252"),
        ("Item,Price\r\nEarl Grey tea,£3.50\r\nCarrot cake,£4.20\r\n", "cp1252", "Windows-1252"),
        (JAPANESE, "shift_jis", "Shift-JIS"),
    ],
)
def test_text_is_read_in_its_encoding(text, codec, shown, repeats, monkeypatch):
    monkeypatch.setattr("locale.getencoding", lambda: "UTF-8")
    assert decode((text * repeats).encode(codec), "It") == Decoded(text * repeats, shown)


@pytest.mark.parametrize(
    ("text", "system"),
    [
        ("Item,Price\r\nRent,£803.25\r\nTrain ticket,£41.17\r\nTea,£312.90\r\n", "cp1252"),
        ("t,temp °C,size µm\r\n0.25,21,40\r\n", "cp1252"),
        ("name,city\r\nMuñoz,Paris\r\nSøren,Köln\r\nJoão,Málaga\r\n", "cp1252"),
        ("imię;miasto\r\nMichał;Łódź\r\nŻaneta;Gdańsk\r\n", "cp1250"),
        ("請問今天天氣怎麼樣？我們下午要去公園。", "cp950"),  # noqa: RUF001
    ],
)
def test_a_table_is_read_in_the_systems_own_code_page(monkeypatch, text, system):
    monkeypatch.setattr("locale.getencoding", lambda: system)
    assert decode((text * 30).encode(system), "It").text == text * 30


@pytest.mark.parametrize("system", ["UTF-8", "cp1252"])
@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(
    "cell", ["£{}.50", "{} \xd7 3", "§ {}", "café {}", "créé {}", "Nº {}", "ÅÄÖ {}"]
)
def test_a_stray_western_sign_is_no_letter_of_another_alphabet(monkeypatch, cell, rows, system):
    monkeypatch.setattr("locale.getencoding", lambda: system)
    text = "".join(cell.format(17 * row) + "\r\n" for row in range(rows))
    assert decode(text.encode("cp1252"), "It") == Decoded(text, "Windows-1252")


@pytest.mark.parametrize(
    ("name", "codec"), [("Иван Петров", "cp1251"), ("Καλημέρα κόσμε", "cp1253"), ("שלום", "cp1255")]
)
def test_words_in_another_alphabet_are_read_where_they_are_at_home(monkeypatch, name, codec):
    monkeypatch.setattr("locale.getencoding", lambda: codec)
    assert decode(f"1,{name}".encode(codec), "It").text == f"1,{name}"


def test_a_big_endian_byte_order_mark_is_dropped():
    assert decode("\ufeffHi".encode("utf-16-be"), "It").text == "Hi"


@pytest.mark.parametrize("codec", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_after_a_megabyte(codec):
    assert decode((PLAIN_ROWS + GERMAN).encode(codec), "It").text == PLAIN_ROWS + GERMAN


MISLEADING = [
    *('<meta charset="iso-8859-1">', '<meta charset="utf-16">', '<meta charset="shift_jis">'),
    *("# coding: cp037\n", "+ZeVnLIqe-", "~{<:Ky~}", "\x1b$B$3$s\x1b(B", "\x1b[32mok\x1b[0m"),
    *("\\~", "\x1a", "\x1f", "\b", "\n", "Ã©", "\ufffd"),
]
printable = st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="\ufeff"))


@given(st.lists(st.sampled_from(MISLEADING) | printable).map("".join))
@example("+/v8 is how UTF-7 starts")
def test_valid_utf_8_is_never_misread(text):
    assert decode(text.encode(), "It").text == text


NOISE = random.Random(1).randbytes(3000)


@pytest.mark.parametrize(
    "content",
    [
        NOISE,
        gzip.compress(b"a" * 999, mtime=0),
        zlib.compress(NOISE),
        b"\xff\xfea",
        b"a" * 99 + b"\0",
    ],
    ids=["noise", "gzip", "zlib", "half a character", "null"],
)
def test_what_is_not_text_is_refused(content):
    with pytest.raises(UserError, match=r"It is .*save it as UTF-8"):
        decode(content, "It")
