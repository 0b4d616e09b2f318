"""However a text arrives, it ends up looking the same."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PySide6.QtGui import QFont, QTextCharFormat, QTextCursor, QTextDocument

from elbowroom.ui.chat.markdown import parsing
from elbowroom.ui.chat.markdown.blocks import BlockKind
from elbowroom.ui.chat.markdown.stream import MarkdownStream
from elbowroom.ui.chat.transcript.copying import code_under, selected_text
from elbowroom.ui.chat.transcript.formats import Formats
from elbowroom.ui.chat.transcript.section import Section
from elbowroom.ui.style.colours import LIGHT

PARTS = [
    "Plain **bold** and `code` 😀\n",
    "\n",
    "\n\n",
    "# Title\n",
    "Title\n===\n",
    "- item\n",
    "  - inner *item*\n",
    "1. first\n",
    "2. second\n\n   more\n",
    "3. step\n   ```sh\n   ls\n\n   cd\n   ```\n",
    "> quoted\n",
    "> - quoted item\n",
    "```python\nx = 1\n\ny = 2\n```\n",
    "~~~\n```\n~~~\n",
    "\n    indented\n    code\n",
    "\n| a | b |\n|---|--:|\n| 1 | 2 |\n| 3 | 4 |\n\n",
    "\n---\n",
    "[link](https://example.com) <b>\n",
]


def streamed(text, size):
    """The blocks, the document, and the most text that was open at once."""
    document, stream = QTextDocument(), MarkdownStream()
    cursor, section = QTextCursor(document), Section(Formats(LIGHT, QFont("Sans", 10)))
    blocks, rest, most = [], [], 0
    for start in range(0, len(text), size):
        stream.add(text[start : start + size])
        while stream.behind:
            closed, rest = stream.advance()
            section.update(cursor, 0, closed, rest)
            blocks += closed
            most = max(most, sum(map(len, stream._lines)))
    assert section.length == document.characterCount() - 1
    return blocks + rest, document, most


def contents(document):
    block, found = document.begin(), []
    while block.isValid():
        runs = [
            (part.start, part.length, QTextCharFormat(part.format)) for part in block.textFormats()
        ]
        found.append((block.text(), block.blockFormat(), runs))
        block = block.next()
    return found


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PARTS), max_size=8).map("".join), st.integers(1, 9))
def test_streaming_gives_what_one_parse_gives(text, size):
    blocks, document, _ = streamed(text, size)
    assert blocks == [placed.block for placed in parsing.parse(text)]
    assert contents(document) == contents(streamed(text, 10**6)[1])


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("", "Some words. "),
        ("", "a line\n"),
        ("", "字"),
        ("", "["),
        ("", "`a\nb` "),
        ("", "\n"),
        ("```\n", "x = 1\n"),
        ("```\n", "x"),
        ("1. Step\n\n   ```\n", "   x = 1\n"),
        ("- top\n", "  - inner\n"),
        ("", "> quoted\n"),
        ("|a|b|\n|-|-|\n", "| one | two |\n"),
    ],
)
def test_the_open_text_stays_short_and_nothing_is_lost(start, unit):
    count = 12_000 // len(unit)
    _, document, most = streamed(start + unit * count, 500)
    assert most < 6500
    letter = next((c for c in reversed(unit) if c.isalnum() or c == "["), None)
    if letter:
        assert document.toRawText().count(letter) >= count * unit.count(letter)


def test_long_lines_are_copied_whole():
    code, prose = "    x = [" + "1, " * 1500 + "]\n\n\ty\xa0= 2", "One sentence. " * 300 + "End"
    _, document, _ = streamed(f"```\n{code}\n```\n{prose}", 97)
    assert code_under(document.begin().next()) == code
    everything = QTextCursor(document)
    everything.select(QTextCursor.SelectionType.Document)
    assert selected_text(everything) == f"{code}\n\n{prose}"


def test_other_line_ends_read_the_same():
    text = "".join(PARTS)
    assert streamed(text.replace("\n", "\r\n"), 1)[0] == streamed(text, 50)[0]


def test_formulas_keep_their_marks():
    formula = r"\(a_1 * b_2 * c\) and $$\{x\}$$"
    ((block,), _, _) = streamed(formula, 3)
    assert (block.kind, "".join(run.text for run in block.runs)) == (BlockKind.TEXT, formula)


BITS = [*'  \n*_`[]()<>|#\\$&;:!.-"\xa0', "\n\n", "- ", "1. ", "> ", "```", "    ", "http", "://a"]
BITS += ["amp", "[a](http://b", " two words", " é", " word", " word, ", " it's 2.", "\n|-|\n"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(BITS), max_size=25))
def test_the_short_cut_for_plain_words_gives_what_a_parse_gives(bits):
    source, placed = "", []
    for bit in bits:
        for more in (bit, " and", " so ", "on"):
            longer = parsing.parse_longer(source + more, source, placed)
            assert longer == parsing.parse(source + more)
        source += bit
        placed = parsing.parse(source)
