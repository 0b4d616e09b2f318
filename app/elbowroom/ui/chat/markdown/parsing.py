"""Markdown as blocks, each with what it takes to parse again from that block's line onward."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from markdown_it.token import Token

from elbowroom.chat.maths.tex import unwrapped
from elbowroom.ui.chat.markdown.blocks import (
    JOINED,
    LINE_BREAK,
    TASK_ICONS,
    Action,
    Block,
    BlockKind,
    Run,
    Runs,
    Style,
    Table,
)
from elbowroom.ui.chat.markdown.dialect import DEEPEST_INDENT, parser

_GAP, _ITEM_GAP, _HEADING_GAP = 10, 4, 18
# Past these sizes a paragraph or a table is closed in parts, so that no update costs more.
_PARAGRAPH_CHARACTERS = 800
_TABLE_ROWS, _TABLE_CHARACTERS = 25, 3000
_HEADINGS = {"h1": Style.LARGER, "h2": Style.LARGER, "h3": Style.LARGE}
_EMPHASIS = {"strong": Style.BOLD, "em": Style.ITALIC, "s": Style.STRUCK}
_CONTAINER_MARKS = re.compile(r"(?:[ \t>]|(?:[-+*]|\d{1,9}[.)])(?=[ \t]|$))*")
_BARE_ADDRESS = re.compile(
    r"""(https?://(?:[^\s<>"()\u201c\u201d\u3001-\u3003\u3008-\u3011\uff01-\uff1f]|\([^\s()]*\))+
    (?<![.,;:!?'\]]))""",
    re.VERBOSE,
)
_TASK = re.compile(r"\[[ xX]\](?: +|$)")
_ARITHMETIC = re.compile(r"[\d.,]+[a-z]?(?: *[-+*/=] *[\d.,]+[a-z]?)*")
_SPLIT = re.compile(f"(?:^|\n)[ \t>]*{JOINED}|{JOINED}")
_LONGEST_LANGUAGE = 30
_MAY_OPEN_FORMULA = re.compile(r"\$\$|\\\[|\\begin")
_PLAIN_WORDS = re.compile(r"""[^\W\d_](?:[^\W_]|[ ,.;:!?'"\u2019-])*""")
_COPY = Style.SMALL | Style.MUTED
_COPY_BUTTON = (
    Run("copy", _COPY | Style.ICON, Action.COPY_CODE),
    Run(" Copy", _COPY, Action.COPY_CODE),
)


class Placed(NamedTuple):
    block: Block
    line: int
    # Lines that reopen whatever surrounds the block. None if parsing cannot start here.
    context: tuple[str, ...] | None


def parse(source: str) -> list[Placed]:
    return list(_Walk(source.split("\n")).blocks(parser().parse(source)))


def parse_longer(source: str, earlier: str, placed: list[Placed]) -> list[Placed]:
    """As `parse`, given the blocks of an earlier source.

    Most updates add plain words to a plain word, and those can change nothing before them.
    """
    stem = earlier.rstrip(" ")
    word, added = stem.rpartition(" ")[2], source[len(stem) :]
    if not (placed and source.startswith(stem) and _PLAIN_WORDS.fullmatch(word + added)):
        return parse(source)
    block, line, context = placed[-1]
    is_open_text = block.kind in (BlockKind.TEXT, BlockKind.ITEM) and line == stem.count("\n")
    # A formula's delimiters are told by what follows them, up to a line later.
    if not is_open_text or _MAY_OPEN_FORMULA.search(source):
        return parse(source)
    if not (word and block.runs and block.runs[-1].text.endswith(word)):
        return parse(source)
    run = block.runs[-1]._replace(text=block.runs[-1].text + added.rstrip(" "))
    return [*placed[:-1], Placed(block._replace(runs=(*block.runs[:-1], run)), line, context)]


class _Walk:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._items: list[int] = []  # the first line of each open list item
        self._quotes: list[int] = []
        self._marker = ""
        self._typed_marker = ""

    def blocks(self, tokens: Sequence[Token]) -> Iterator[Placed]:
        for index, token in enumerate(tokens):
            line = token.map[0] if token.map else 0
            match token.type:
                case "list_item_open":
                    yield from self._lone_marker()
                    bullet = "•◦▪"[len(self._items) % 3]
                    self._items.append(line)
                    self._typed_marker = token.info + token.markup
                    self._marker = bullet if token.markup in "-*" else self._typed_marker
                case "list_item_close":
                    yield from self._lone_marker()
                    self._items.pop()
                case "blockquote_open":
                    self._quotes.append(len(self._items) + len(self._quotes) + 1)
                case "blockquote_close":
                    self._quotes.pop()
                case "paragraph_open" | "heading_open":
                    yield from self._text(token, tokens[index + 1], line)
                case "fence" | "code_block":
                    yield from self._lone_marker()
                    yield from self._code(token, line)
                case "table":
                    yield from self._lone_marker()
                    yield from self._table(token, line)
                case "hr":
                    yield from self._lone_marker()
                    yield Placed(self._block(BlockKind.RULE, (), _GAP), line, self._context(line))

    def _block(self, kind: BlockKind, runs: Runs, gap: int) -> Block:
        indent = min(len(self._items) + len(self._quotes), DEEPEST_INDENT)
        return Block(kind, runs, gap, indent, self._quotes[0] if self._quotes else 0)

    def _context(self, line: int) -> tuple[str, ...]:
        # An empty heading stands for each item's content: nothing can run on from one.
        firsts = dict.fromkeys(first for first in self._items if first < line)
        return tuple(self._placeholder_line(first, "#") for first in firsts)

    def _placeholder_line(self, line: int, content: str) -> str:
        marks = _CONTAINER_MARKS.match(self._lines[line])
        assert marks
        return marks[0] + (" " if marks[0][-1:].strip() else "") + content

    def _lone_marker(self) -> Iterator[Placed]:
        if self._marker:
            marker, self._marker = self._marker, ""
            block = self._block(BlockKind.ITEM, (Run(f"{marker:3}\t", Style.MUTED),), _ITEM_GAP)
            yield Placed(block, self._items[-1], None)

    def _text(self, opening: Token, inline: Token, line: int) -> Iterator[Placed]:
        is_heading = opening.type == "heading_open"
        style = Style.BOLD | _HEADINGS.get(opening.tag, 0) if is_heading else Style.PLAIN
        (_, first), *rest = _lines_of(inline, style)
        if is_heading:
            # Closing hashes are markup only if they mirror the opening ones.
            hashes = re.search(r" #+(?= *$)", self._lines[line])
            if first and hashes and hashes[0][1:] != opening.markup:
                first = (*first, Run(hashes[0], style))
        block = self._paragraph(first, _HEADING_GAP if is_heading else _GAP)
        if self._marker:
            block = self._item(block.runs, inline.content.partition("\n")[0].rstrip())
        yield Placed(block, line, self._context(line))
        # A line break inside a link's address leaves no trace, and the lines cannot be told apart.
        breaks = sum(t.content.count("\n") for t in inline.children or ()) + len(rest)
        divisible = not is_heading and inline.content.count("\n") == breaks
        for offset, runs in rest:
            number = line + offset
            length = sum(map(len, self._lines[line:number]))
            block = self._paragraph(runs, _GAP if block.kind == BlockKind.FORMULA else 0)
            if JOINED in self._lines[number]:
                block = self._block(BlockKind.TEXT, runs, 0)._replace(joined=True)
            may_restart = divisible and (length > _PARAGRAPH_CHARACTERS or block.joined)
            context = (
                (*self._context(line), self._placeholder_line(line, "x")) if may_restart else None
            )
            yield Placed(block, number, context)

    def _paragraph(self, runs: Runs, gap: int) -> Block:
        if len(runs) == 1 and runs[0].style & Style.FORMULA and unwrapped(runs[0].text)[1]:
            return self._block(BlockKind.FORMULA, runs, _GAP)
        return self._block(BlockKind.TEXT, runs, gap)

    def _item(self, runs: Runs, source: str) -> Block:
        # Before a bare number, the marker may be its sign.
        marker = self._typed_marker if _ARITHMETIC.fullmatch(source) else self._marker
        lead: Runs = (Run(f"{marker:3}\t", Style.MUTED),)
        if (task := _TASK.match(source)) and runs and runs[0].text.startswith(task[0]):
            box = Run(TASK_ICONS[task[0][:3].lower()], Style.ICON | Style.MUTED)
            lead = (*lead, box, Run(" ")) if marker[0].isdigit() else (box, Run("\t"))
            text = runs[0].text.removeprefix(task[0])
            runs = (runs[0]._replace(text=text), *runs[1:])[not text :]
        self._marker = ""
        return self._block(BlockKind.ITEM, (*lead, *runs), _ITEM_GAP)

    def _code(self, token: Token, line: int) -> Iterator[Placed]:
        language = next(iter(token.info.split()), "")[:_LONGEST_LANGUAGE]
        title = self._block(BlockKind.CODE_TITLE, _COPY_BUTTON, _GAP)._replace(language=language)
        context = self._context(line)
        if (info := token.info.strip()) != language:
            yield Placed(
                self._block(BlockKind.TEXT, (Run(info, Style.MUTED),), _GAP), line, context
            )
        yield Placed(title, line, context)
        is_fenced = token.type == "fence"
        context = (*context, self._lines[line] if is_fenced else self._placeholder_line(line, "x"))
        texts = token.content.removesuffix("\n").split("\n") if token.content else []
        for number, text in enumerate(texts, line + is_fenced):
            _, joined, text = text.rpartition(JOINED)
            runs = (Run(text, Style.MONOSPACE),)
            block = Block(
                BlockKind.CODE, runs, 0, title.indent, title.quote, bool(joined), language
            )
            yield Placed(block, number, context if is_fenced or number > line else None)

    def _table(self, token: Token, line: int) -> Iterator[Placed]:
        names, *rows = token.meta["rows"]
        heading = tuple(_cell(name, Style.BOLD) for name in names)
        body = [tuple(_cell(text, Style.PLAIN) for text in row) for row in rows]
        starts, length = [0], 0
        for number in range(len(body)):
            if number - starts[-1] == _TABLE_ROWS or length > _TABLE_CHARACTERS:
                starts.append(number)
                length = 0
            length += len(self._lines[line + 2 + number])
        context = self._context(line)
        for first, end in zip(starts, [*starts[1:], len(body)], strict=True):
            table = Table((heading, *body[first:end]), tuple(token.meta["alignments"]))
            block = self._block(BlockKind.TABLE, (), _GAP)._replace(table=table)
            if first:
                yield Placed(block, line + 2 + first, (*context, *self._lines[line : line + 2]))
            else:
                yield Placed(block, line, context)


@lru_cache(512)  # a growing table is parsed again and again
def _cell(text: str, style: Style) -> Runs:
    (inline,) = parser().parseInline(text, {"in_cell": True})
    for token in inline.children or ():
        if token.type == "code_inline":
            token.content = token.content.replace("\\|", "|")
    return _lines_of(inline, style)[0][1]


def _lines_of(inline: Token, base: Style) -> list[tuple[int, Runs]]:
    """Each with the number of source lines before it."""
    lines: list[tuple[int, list[Run]]] = [(0, [])]
    styles, address, number = [base], "", 0
    for token in inline.children or ():
        style, runs, text = styles[-1], lines[-1][1], _SPLIT.sub("", token.content)
        number += token.content.count("\n")
        if token.type in ("softbreak", "hardbreak"):
            number += 1
            lines.append((number, []))
        elif token.tag in _EMPHASIS:
            styles = [*styles, style | _EMPHASIS[token.tag]] if token.nesting > 0 else styles[:-1]
        elif token.tag == "a":
            address = str(token.attrs.get("href", ""))
        elif token.type == "code_inline":
            runs.append(Run(text, style | Style.MONOSPACE | Style.SHADED, address))
        elif token.type == "formula":
            runs.append(Run(text, style | Style.FORMULA, address))
        elif token.type == "typed" or address or "://" not in text:
            runs.append(Run(text.replace("\n", LINE_BREAK), style, address))
        else:
            parts = enumerate(_BARE_ADDRESS.split(text))
            runs += (Run(part, style, part if place % 2 else "") for place, part in parts)
    return [(number, tuple(run for run in runs if run.text)) for number, runs in lines]
