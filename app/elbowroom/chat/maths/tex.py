"""Tell TeX formulas from prices, shell variables and regular expressions."""

import re
import sys

LONGEST_FORMULA = 3000
_MARKS = re.compile(r"\\[a-zA-Z]|[=^&]|_[{\w]\b|_\{")
_OPENER = re.compile(r"\$\$(?!\$)|\\\[|\\begin\{[a-zA-Z]+\*?\}")
_FORMULA = re.compile(
    r"""(?<![$\\])\$\$(?P<dollars>(?:\\.|[^\\$`]|(?<=[ {])\$[^$\n]+\$(?=[ }]))+)\$\$
    | (?<![/\\])\\\[(?P<brackets>(?:\\[^\[\]]|[^\\`])+)\\\]
    | (?<![/\\])\\\((?P<parentheses>(?:\\[^()]|[^\\`])+)\\\)
    | (?P<environment>\\begin(?P<name>\{[a-zA-Z]+\*?\})[^`]+?\\end(?P=name))
    | (?<![a-zA-Z0-9$\\])\$(?P<dollar>(?:\\.|[^\\$`\n])+)\$
      (?=(?:th|st|nd|rd|s)\b|[^a-zA-Z0-9$_{(]|\Z)""",
    re.VERBOSE | re.DOTALL,
)
_WORD = re.compile(
    r"\b(?!sin|cos|tan|log|exp|max|min|mod|det|lim|gcd)[A-Z]?[a-z]{3,}|\s(?:to|or|of|in|is|if)\s"
)
_REGEX_END = re.compile(r"(?:\][*+]|^\\[dswDSW](?:[*+]|\{[\d,]+\}))$")
_REGEX_SUFFIX = re.compile(r"\\[1-9{+?]")
_WORDS_AFTER_PRICE = re.compile(r"\s[a-z]{2,}\s|\*\*|[\u3000-\ud7a3\uff00-\uff65]")
CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`)[^\n]+?(?<!`)\1(?!`)")
_SPAN_START = re.compile(r"[`$]|\\.")


def formula_at(text: str, start: int, end: int = sys.maxsize) -> re.Match[str] | None:
    match = _FORMULA.match(text, start, min(end, start + LONGEST_FORMULA))
    return match if match and _is_maths(match) else None


def unwrapped(source: str) -> tuple[str, bool]:
    """A formula without its delimiters, and whether it is in display style."""
    if source.startswith("\\begin"):
        return source, True
    width = 2 if source.startswith(("\\", "$$")) else 1
    return source[width:-width], source.startswith(("$$", "\\["))


def spans(text: str) -> list[tuple[int, int]]:
    """Where the code and the formulas are."""
    found, end = [], 0
    for mark in _SPAN_START.finditer(text):
        start = mark.start()
        if start >= end and (match := CODE_SPAN.match(text, start) or formula_at(text, start)):
            found.append(match.span())
            end = match.end()
    return found


def awaited_closer(text: str, start: int) -> str:
    """What would end a display formula that opens at `start`. Empty if none does."""
    opener = _OPENER.match(text, start)
    before = text[text.rfind("\n", 0, start) + 1 : start]
    if not opener or before.endswith(("\\", "$")):
        return ""
    rest, _, later = text[opener.end() :].partition("\n")
    closer = {"$$": "$$", "\\[": "\\]"}.get(opener[0]) or opener[0].replace("begin", "end", 1)
    is_alone = not (before + rest).strip()
    is_tex = looks_like_tex(rest.strip() or later.partition("\n")[0])
    return closer if closer not in rest and (is_alone or is_tex or "{" in closer) else ""


def left_open(line: str, following: str) -> str:
    """The closer of a display formula that starts in `line` and does not end there."""
    if not (openers := [opener.start() for opener in _OPENER.finditer(line)]):
        return ""
    closed = spans(line)
    free = (at for at in openers if not any(start <= at < end for start, end in closed))
    return next(filter(None, (awaited_closer(f"{line}\n{following}", at) for at in free)), "")


def looks_like_tex(text: str) -> bool:
    return bool(_MARKS.search(text))


def _is_maths(match: re.Match[str]) -> bool:
    kind = match.lastgroup or ""
    inside, before = match[kind], match.string[: match.start()]
    tex = inside.strip()
    has_commands = "\\" in tex
    if not (has_commands or any(map(str.isalnum, tex))) or _REGEX_END.search(tex):
        return False
    if kind == "parentheses" and _REGEX_SUFFIX.match(match.string, match.end()):
        return False
    if kind == "dollar":
        is_padded = inside[0].isspace()
        if is_padded != inside[-1].isspace() or (is_padded and before.rstrip()[-1:].isdigit()):
            return False
        if not has_commands and re.search(r"[/(:;,~\u2013-]$", tex) and not looks_like_tex(tex):
            return False
        if tex[0].isdigit() and not has_commands and _WORDS_AFTER_PRICE.search(tex):
            return False
        if tex.isalnum() and tex.isascii() and not is_padded:
            return True
    if looks_like_tex(tex):
        return True
    # Brackets within a sentence may be Markdown's escapes, as in \[1\].
    if kind == "brackets" and before.rpartition("\n")[2].strip():
        return bool(re.search(r"\w ?[+<>] ?\w", tex))
    return not _WORD.search(tex)
