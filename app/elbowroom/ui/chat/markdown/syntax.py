"""Which parts of some code get which colour. Slow, so it is called off the UI thread."""

from functools import lru_cache
from typing import NamedTuple

from pygments.lexer import Lexer
from pygments.lexers import LEXERS, get_lexer_by_name
from pygments.token import _TokenType, string_to_tokentype

# Some lexers take quadratic time on a long line.
_LONGEST_LINE = 400
_ALIASES = {"jsonc": "json", "yml": "yaml", "shell-script": "bash"}
# On a light background, and on a dark one.
_PALETTE = {
    ("#646c7a", "#939bab"): "Comment",
    ("#8a30b8", "#d2a0f5"): "Comment.Preproc Keyword Operator.Word",
    ("#096b7d", "#6fd0e0"): "Keyword.Type Name.Builtin Name.Class",
    ("#2a52c9", "#8fb4ff"): "Name.Function Name.Tag Generic.Heading Generic.Subheading",
    ("#a04a00", "#f2b273"): "Name.Decorator Name.Attribute Name.Variable Keyword.Constant Number",
    ("#1a7038", "#93d49a"): "String Generic.Inserted",
    ("#bd2c2c", "#f79090"): "Generic.Deleted",
}
_COLOURS = {string_to_tokentype(n): pair for pair, names in _PALETTE.items() for n in names.split()}


class Line(NamedTuple):
    spans: list[tuple[int, int, str]]  # start and length in UTF-16 units, and the colour
    starts_afresh: bool  # lexing could start here, as far as can be told


def coloured(language: str, lines: list[str], dark: bool) -> list[Line]:
    lexer = _lexer(language.lower())
    if not lexer:
        return [Line([], True) for _ in lines]
    source = "".join(f"{line if len(line) <= _LONGEST_LINE else ''}\n" for line in lines)
    result, column = [Line([], False)], 0
    for _, kind, text in lexer.get_tokens_unprocessed(source):
        colours = _colours(kind)
        for number, part in enumerate(text.split("\n")):
            if number:
                at = len(result)
                is_outermost = at < len(lines) and not lines[at - 1] and lines[at][:1].isalpha()
                result.append(Line([], is_outermost and not colours))
                column = 0
            length = len(part) if part.isascii() else len(part.encode("utf-16-le")) // 2
            if colours and length:
                result[-1].spans.append((column, length, colours[dark]))
            column += length
    return (result + [Line([], False)] * len(lines))[: len(lines)]


@lru_cache(64)
def _lexer(language: str) -> Lexer | None:
    name = _ALIASES.get(language, language)
    # For a name that it does not know, Pygments would search every installed package.
    if not any(name in aliases for _, _, aliases, _, _ in LEXERS.values()):
        return None
    return get_lexer_by_name(name, startinline=True)


@lru_cache(512)
def _colours(kind: _TokenType) -> tuple[str, str] | None:
    return next((_COLOURS[part] for part in reversed(kind.split()) if part in _COLOURS), None)
