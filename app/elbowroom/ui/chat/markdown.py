"""Markdown as blocks, each with what it takes to parse again from that block's line onward."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from elbowroom.ui.chat.blocks import (
    JOINED,
    Action,
    Block,
    Kind,
    Run,
    Runs,
    Style,
    Table,
    is_web_address,
)

_GAP, _ITEM_GAP, _HEADING_GAP = 10, 4, 18
# Past these sizes a paragraph or a table is closed in parts, so that no update costs more.
_PARAGRAPH_CHARACTERS = 800
_TABLE_ROWS, _TABLE_CHARACTERS = 25, 3000
_HEADINGS = {"h1": Style.LARGER, "h2": Style.LARGER, "h3": Style.LARGE}
_EMPHASIS = {"strong": Style.BOLD, "em": Style.ITALIC, "s": Style.STRUCK}
_CONTAINER_MARKS = re.compile(r"(?:[ \t>]|(?:[-+*]|\d{1,9}[.)])(?=[ \t]|$))*")
_BARE_ADDRESS = re.compile(r"""(https?://(?:[^\s<>"()]|\([^\s()]*\))+(?<![.,;:!?'\]]))""")
_FORMULA = re.compile(r"\\\(.{1,500}?\\\)|\\\[.{1,500}?\\\]|\$\$.{1,500}?\$\$", re.DOTALL)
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
    is_open_text = block.kind in (Kind.TEXT, Kind.ITEM) and line == stem.count("\n")
    if not (is_open_text and word and block.runs and block.runs[-1].text.endswith(word)):
        return parse(source)
    run = block.runs[-1]._replace(text=block.runs[-1].text + added.rstrip(" "))
    return [*placed[:-1], Placed(block._replace(runs=(*block.runs[:-1], run)), line, context)]


@cache
def parser() -> MarkdownIt:
    made = _Parser("commonmark", {"html": False})
    made.enable(["table", "strikethrough"]).disable("reference")
    made.inline.ruler.before("escape", "formula", _formula)
    return made


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Any other link stays as it was typed."""
        return is_web_address(url)


def _formula(state: StateInline, silent: bool) -> bool:
    """Keep TeX as written: Markdown would eat its backslashes and asterisks."""
    match = _FORMULA.match(state.src, state.pos, state.posMax)
    if match and not silent:
        for number, line in enumerate(match[0].split("\n")):
            if number:
                state.push("softbreak", "br", 0)
            state.pending += line
    state.pos = match.end() if match else state.pos
    return bool(match)


class _Walk:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._items: list[int] = []  # the first line of each open list item
        self._quotes: list[int] = []
        self._marker = ""

    def blocks(self, tokens: Sequence[Token]) -> Iterator[Placed]:
        for index, token in enumerate(tokens):
            line = token.map[0] if token.map else 0
            match token.type:
                case "list_item_open":
                    yield from self._lone_marker()
                    bullet = "•◦▪"[len(self._items) % 3]
                    self._items.append(line)
                    self._marker = f"{token.info}." if token.info else bullet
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
                case "table_open":
                    yield from self._lone_marker()
                    yield from self._table(tokens, index, line)
                case "hr":
                    yield Placed(self._block(Kind.RULE, (), _GAP), line, self._context(line))

    def _block(self, kind: Kind, runs: Runs, gap: int) -> Block:
        indent = min(len(self._items) + len(self._quotes), 8)
        return Block(kind, runs, gap, indent, self._quotes[0] if self._quotes else 0)

    def _context(self, line: int) -> tuple[str, ...]:
        # An empty heading stands for each item's content: nothing can run on from one.
        firsts = dict.fromkeys(first for first in self._items if first < line)
        return tuple(self._stand_in(first, "#") for first in firsts)

    def _stand_in(self, line: int, content: str) -> str:
        marks = _CONTAINER_MARKS.match(self._lines[line])
        assert marks
        return marks[0] + (" " if marks[0][-1:].strip() else "") + content

    def _lone_marker(self) -> Iterator[Placed]:
        if self._marker:
            marker, self._marker = self._marker, ""
            block = self._block(Kind.ITEM, (Run(f"{marker:3}\t", Style.MUTED),), _ITEM_GAP)
            yield Placed(block, self._items[-1], None)

    def _text(self, opening: Token, inline: Token, line: int) -> Iterator[Placed]:
        is_heading = opening.type == "heading_open"
        style = Style.BOLD | _HEADINGS.get(opening.tag, 0) if is_heading else Style.PLAIN
        first, *rest = _lines_of(inline, style)
        block = self._block(Kind.TEXT, first, _HEADING_GAP if is_heading else _GAP)
        if self._marker:
            runs = (Run(f"{self._marker:3}\t", Style.MUTED), *first)
            block, self._marker = self._block(Kind.ITEM, runs, _ITEM_GAP), ""
        yield Placed(block, line, self._context(line))
        # A line break inside a code span leaves no trace, and the lines could not be told apart.
        divisible = not is_heading and inline.content.count("\n") == len(rest)
        length = 0
        for number, runs in enumerate(rest, line + 1):
            length += len(self._lines[number - 1])
            block = self._block(Kind.TEXT, runs, 0)
            if runs and runs[0].text.startswith(JOINED):
                runs = (runs[0]._replace(text=runs[0].text[1:]), *runs[1:])
                block = block._replace(runs=runs, joined=True)
            may_restart = divisible and (length > _PARAGRAPH_CHARACTERS or block.joined)
            context = (*self._context(line), self._stand_in(line, "x")) if may_restart else None
            yield Placed(block, number, context)

    def _code(self, token: Token, line: int) -> Iterator[Placed]:
        language = next(iter(token.info.split()), "")[:30]
        title = self._block(Kind.CODE_TITLE, _COPY_BUTTON, _GAP)._replace(language=language)
        context = self._context(line)
        yield Placed(title, line, context)
        is_fenced = token.type == "fence"
        context = (*context, self._lines[line] if is_fenced else self._stand_in(line, "x"))
        texts = token.content.removesuffix("\n").split("\n") if token.content else []
        for number, text in enumerate(texts, line + is_fenced):
            _, joined, text = text.rpartition(JOINED)
            runs = (Run(text, Style.MONOSPACE),)
            block = Block(Kind.CODE, runs, 0, title.indent, title.quote, bool(joined), language)
            yield Placed(block, number, context if is_fenced or number > line else None)

    def _table(self, tokens: Sequence[Token], start: int, line: int) -> Iterator[Placed]:
        rows: list[list[Runs]] = []
        alignments = []
        for token in tokens[start:]:
            if token.type == "table_close":
                break
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "th_open":
                alignments.append(str(token.attrs.get("style", "")).removeprefix("text-align:"))
            elif token.type == "inline":
                rows[-1].append(_lines_of(token, Style.BOLD if len(rows) == 1 else Style.PLAIN)[0])
        heading, *body = map(tuple, rows)
        starts, length = [0], 0
        for number in range(len(body)):
            if number - starts[-1] == _TABLE_ROWS or length > _TABLE_CHARACTERS:
                starts.append(number)
                length = 0
            length += len(self._lines[line + 2 + number])
        context = self._context(line)
        for first, end in zip(starts, [*starts[1:], len(body)], strict=True):
            table = Table((heading, *body[first:end]), tuple(alignments))
            block = self._block(Kind.TABLE, (), _GAP)._replace(table=table)
            if first:
                yield Placed(block, line + 2 + first, (*context, *self._lines[line : line + 2]))
            else:
                yield Placed(block, line, context)


def _lines_of(inline: Token, base: Style) -> list[Runs]:
    lines: list[list[Run]] = [[]]
    styles, address = [base], ""
    for token in inline.children or ():
        style = styles[-1]
        if token.type in ("softbreak", "hardbreak"):
            lines.append([])
        elif token.tag in _EMPHASIS:
            styles = [*styles, style | _EMPHASIS[token.tag]] if token.nesting > 0 else styles[:-1]
        elif token.tag == "a":
            address = str(token.attrs.get("href", ""))
        elif token.type == "code_inline":
            lines[-1].append(Run(token.content, style | Style.MONOSPACE | Style.SHADED, address))
        elif token.type == "image":
            lines[-1].append(Run(f"![{token.content}]({token.attrs['src']})", style))
        elif address or "://" not in token.content:
            lines[-1].append(Run(token.content, style, address))
        else:
            parts = enumerate(_BARE_ADDRESS.split(token.content))
            lines[-1] += (Run(text, style, text if number % 2 else "") for number, text in parts)
    return [tuple(run for run in runs if run.text) for runs in lines]
