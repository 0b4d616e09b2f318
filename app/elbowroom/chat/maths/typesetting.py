"""TeX to SVG, in a process of its own: the layout's time doubles with each level of nesting.

Each line of input is a JSON string, a formula with its delimiters. Each line of output is the
JSON of its drawing, or null.
"""

import faulthandler
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

from ziamath.config import config
from ziamath.drawable import Drawable, Glyph, HLine, VLine
from ziamath.nodes.mtable import Mtable
from ziamath.tex import tex2mml
from ziamath.zmath import Math

from elbowroom.chat.maths.tex import unwrapped

_LONGEST_S = 2.0
_EM = 24  # the size that ziamath's fixed spacings suit
_LARGEST_EMS = 120
_ENVIRONMENTS = re.compile(r"([pbBvV]|small)?matrix\*?|array|cases|split|align\*")
_REWRITES = [
    (r"(?<!\\)%", r"\\%"),  # a model means per cent, not a comment
    (r"\|(?=\|)", "| "),  # or |a||b| would get a double bar
    (r"\\(?:begin|end)\{(?:equation|displaymath)\*?\}|\\nonumber\b|\\notag\b", " "),
    (r"(\\(?:begin|end))\{align(?:ed)?\}", r"\1{align*}"),
    (r"(\\(?:begin|end))\{gather(?:ed|\*)?\}", r"\1{matrix}"),
    (r"\\\\(?:\[[^\]]*\])?\s*(?=\\end\b)", ""),
    (r"\\tag\b", r"\\qquad\\tag"),
    (r"\\binom(?!\{[^{}]+\}\{[^{}]+\})", r"\\binom "),  # past ziamath's own, flat, rewrite
    (r"\\not\s*=|\s!=", r"\\ne "),
    (r":=", r"\\coloneqq "),
    (r"\\bmod\b", r"\\;\\bmod\\;"),
    (r"\\bm\b", r"\\boldsymbol"),
]
# TeX would raise or lower one character of 10^23, e^-x or v_max, and take ~ for a space.
_MISREAD = re.compile(
    r"(?<!\\)[_^](?:\d\.?\d|-\w|\(|[a-zA-Z]{3})|(?<![\\{,~])~(?:[ \d]|[A-Z]\w*\()"
)
_NOT_DRAWN = re.compile(
    r"\\begin\{array\}\s*\{[^}]*\}|\\(?:begin|end|(?:text)?color|hspace)\s*\{[^}]*\}"
    r"|\\\\\[[^\]]*\]|\\[a-zA-Z]+|\\."
)


def serve_drawings() -> None:
    with open(0, "rb") as requests, open(1, "wb") as answers:
        for line in requests:
            # This watchdog needs no GIL, so it also ends a regular expression that runs away.
            faulthandler.dump_traceback_later(_LONGEST_S, exit=True, file=2)
            drawing = typeset(json.loads(line))
            faulthandler.cancel_dump_traceback_later()
            answers.write(json.dumps(drawing).encode() + b"\n")
            answers.flush()


def typeset(source: str) -> tuple[str, float, float, float] | None:
    """The SVG, and its width, ascent and descent in ems. None unless all of it would be shown."""
    try:
        return _typeset(source)
    except Exception:  # the libraries raise every kind on TeX that they cannot read
        return None


def _typeset(source: str) -> tuple[str, float, float, float] | None:
    config.svg2, config.precision = False, 2  # Qt reads no <symbol>
    tex, is_display = unwrapped(source)
    for pattern, replacement in _REWRITES:
        tex = re.sub(pattern, replacement, tex)
    bare = re.sub(r"\\.", "", tex)
    environments = re.findall(r"\\begin\s*\{([^}]*)\}", tex)
    if bare.count("{") != bare.count("}") or not all(map(_ENVIRONMENTS.fullmatch, environments)):
        return None
    if _MISREAD.search(tex):
        return None
    mathml = ElementTree.fromstring(tex2mml(tex, inline=not is_display))
    for element in mathml.iter():
        element.attrib.pop("mathbackground", None)
        text = element.text or ""
        if element.tag.endswith("mtext"):
            if re.search(r"\\[^%$#_ \xa0]|(?<!\\)\$", text):
                return None
            element.text = text.replace("\\", "")
        elif re.search(r"\\.", text):  # a command that the converter does not know
            return None
        elif text == "*":
            element.text = "\N{ASTERISK OPERATOR}"
    maths = Math(mathml, size=_EM)
    nodes = list(_nodes(maths.node))
    glyphs = [node for node in nodes if isinstance(node, Glyph)]
    drawn = _letters("".join(glyph.char for glyph in glyphs))
    is_missing = any(not glyph.glyph.index and glyph.char.strip() for glyph in glyphs)
    if not glyphs or is_missing or _letters(_NOT_DRAWN.sub("", tex)) - drawn:
        return None
    for node in nodes:
        if isinstance(node, Mtable):
            _add_rules(node)
    svg = maths.svgxml()
    _, top, width, height = (float(number) / _EM for number in svg.attrib["viewBox"].split())
    if not (0 < width < _LARGEST_EMS and 0 < height < _LARGEST_EMS):
        return None
    return ElementTree.tostring(svg, encoding="unicode"), width, -top, height + top


def _nodes(node: Drawable) -> Iterator[Drawable]:
    yield node
    for child in getattr(node, "nodes", ()):
        yield from _nodes(child)


def _add_rules(table: Mtable) -> None:
    """The lines between columns and rows, as in an augmented matrix, which ziamath leaves out."""
    places = [
        (row, column) for row, cells in enumerate(table.element) for column in range(len(cells))
    ]
    cells = list(zip(places, table.nodexy, (node.bbox for node in table.nodes), strict=True))
    box, margin = table.bbox, _EM * 0.15
    for column, line in enumerate(table.element.get("columnlines", "").split()):
        lefts = [x for (_, c), (x, _), _ in cells if c == column + 1]
        if line != "none" and lefts:
            table.nodes.append(VLine(box.ymax - box.ymin, 1))
            table.nodexy.append((min(lefts) - margin, -box.ymax))
    for row, line in enumerate(table.element.get("rowlines", "").split()):
        tops = [y - cell.ymax for (r, _), (_, y), cell in cells if r == row + 1]
        if line != "none" and tops:
            table.nodes.append(HLine(box.xmax, 1))
            table.nodexy.append((0, min(tops) - margin))


def _letters(text: str) -> Counter[str]:
    return Counter(filter(str.isalnum, unicodedata.normalize("NFKD", text)))
