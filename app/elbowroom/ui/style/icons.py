"""Phosphor icons that follow the theme and are sharp at any scale.

QtAwesome supplies the font. Importing it would load a dozen more before the window could show.
"""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from PySide6.QtCore import QPoint, QRect, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QIconEngine, QPainter, QPixmap

from elbowroom.ui.style import theme

Tint = Literal["text", "muted", "accent", "on_accent", "good", "warning", "danger"]


def icon(name: str, tint: Tint = "muted") -> QIcon:
    """`name` is from Phosphor 1.3, such as "plus", "trash" or "push-pin-fill"."""
    return QIcon(_GlyphEngine(glyph(name)[1], tint))


def glyph(name: str) -> tuple[str, str]:
    """The font family and the character, for an icon that is written as text."""
    family, characters = _font()
    return family, chr(int(characters[name], 16))


@cache
def _font() -> tuple[str, dict[str, str]]:
    package = find_spec("qtawesome")
    assert package and package.origin
    folder = Path(package.origin).parent / "fonts"
    font = QFontDatabase.addApplicationFont(str(next(folder.glob("phosphor-*.ttf"))))
    glyphs = json.loads(next(folder.glob("phosphor-charmap-*.json")).read_bytes())
    return QFontDatabase.applicationFontFamilies(font)[0], glyphs


class _GlyphEngine(QIconEngine):
    def __init__(self, glyph: str, tint: Tint) -> None:
        super().__init__()
        self._glyph = glyph
        self._tint: Tint = tint
        self._drawn: dict[tuple[int, int, str], QPixmap] = {}

    def clone(self) -> QIconEngine:
        return _GlyphEngine(self._glyph, self._tint)

    def paint(self, painter: QPainter, rect: QRect, mode: QIcon.Mode, _: QIcon.State) -> None:
        font = QFont(_font()[0])
        font.setPixelSize(max(1, min(rect.width(), rect.height())))
        font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
        font.setStyleStrategy(QFont.StyleStrategy.NoSubpixelAntialias)
        painter.save()
        painter.setFont(font)
        painter.setPen(QColor(self._colour(mode)))
        painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, self._glyph)
        painter.restore()

    def pixmap(self, size: QSize, mode: QIcon.Mode, state: QIcon.State) -> QPixmap:
        key = size.width(), size.height(), self._colour(mode)
        if key not in self._drawn:
            pixmap = self._drawn[key] = QPixmap(size)
            if not size.isEmpty():
                pixmap.fill(Qt.GlobalColor.transparent)
                with QPainter(pixmap) as painter:
                    self.paint(painter, QRect(QPoint(), size), mode, state)
        return self._drawn[key]

    def _colour(self, mode: QIcon.Mode) -> str:
        return str(getattr(theme.colours(), "faint" if mode == QIcon.Mode.Disabled else self._tint))
