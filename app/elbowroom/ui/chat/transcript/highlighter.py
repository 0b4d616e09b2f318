"""Colours the code that is in sight, a few times a second at most."""

from functools import cache
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QPoint
from PySide6.QtGui import QColor, QTextBlock, QTextCharFormat, QTextCursor, QTextLayout
from PySide6.QtWidgets import QTextEdit

from elbowroom.ui.background import Background, timer
from elbowroom.ui.chat.markdown.blocks import BlockKind
from elbowroom.ui.chat.transcript.formats import LANGUAGE, kind_of
from elbowroom.ui.style import theme

if TYPE_CHECKING:
    from elbowroom.ui.chat.markdown.syntax import Line

_LINES_ABOVE, _LINES_BELOW = 150, 40
# A block's user state is Qt's -1 until it is coloured. Then it is a digest of the colours, whose
# lowest bit says that lexing can start there.
_NOT_COLOURED = -1


class Highlighter(QObject):
    def __init__(self, view: QTextEdit) -> None:
        super().__init__(view)
        self._view = view
        self._background = Background(self, "serial")
        self._timer = timer(self, 0, self._look)
        self._look_again = False

    @property
    def busy(self) -> bool:
        return self._timer.isActive() or self._background.busy

    def look_in(self, milliseconds: int) -> None:
        if self._background.busy:
            self._look_again = True
        elif not self._timer.isActive() or self._timer.interval() > milliseconds:
            self._timer.start(milliseconds)

    def _look(self) -> None:
        self._look_again = False
        viewport = self._view.viewport()
        block = self._view.cursorForPosition(QPoint(0, 0)).block()
        end = self._view.cursorForPosition(viewport.rect().bottomRight()).position()
        while block.isValid() and block.position() <= end:
            if block.userState() == _NOT_COLOURED and kind_of(block) == BlockKind.CODE:
                block = self._colour_from(block)
            block = block.next()

    def _colour_from(self, block: QTextBlock) -> QTextBlock:
        """Returns the last block that it took."""
        language = block.blockFormat().stringProperty(LANGUAGE)
        first, last, lines = block, block, [block.text()]
        while len(lines) < _LINES_ABOVE and kind_of(first.previous()) == BlockKind.CODE:
            first = first.previous()
            lines.insert(0, first.text())
            if first.userState() != _NOT_COLOURED and first.userState() & 1:
                break
        for _ in range(_LINES_BELOW):
            if not last.next().isValid() or kind_of(last.next()) != BlockKind.CODE:
                break
            last = last.next()
            lines.append(last.text())
        place = QTextCursor(first)
        place.setKeepPositionOnInsert(True)
        dark = theme.colours().dark

        def work(_: object) -> "list[Line]":
            from elbowroom.ui.chat.markdown.syntax import coloured

            return coloured(language, lines, dark)

        self._background.start(work, lambda result: self._apply(place, lines, result))
        return last

    def _apply(self, place: QTextCursor, lines: list[str], result: "list[Line]") -> None:
        block = place.block()
        changed: list[QTextBlock] = []
        for number, (text, line) in enumerate(zip(lines, result, strict=True)):
            if not block.isValid() or kind_of(block) != BlockKind.CODE:
                break
            present, before = block.text(), block.userState()
            if not present.startswith(text):
                break
            afresh = line.starts_afresh if number or before == _NOT_COLOURED else before & 1
            state = hash(tuple(line.spans)) % 2**30 << 1 | afresh
            if state != before and (line.spans or block.layout().formats()):
                block.layout().setFormats([_range(*span) for span in line.spans])
                changed.append(block)
            block.setUserState(state if present == text else _NOT_COLOURED)
            block = block.next()
        if changed:
            start, end = changed[0].position(), changed[-1].position() + changed[-1].length()
            self._view.document().markContentsDirty(start, end - start)
        if self._look_again:
            self.look_in(250)


def _range(start: int, length: int, colour: str) -> QTextLayout.FormatRange:
    made = QTextLayout.FormatRange()
    made.start, made.length, made.format = start, length, _format(colour)
    return made


@cache
def _format(colour: str) -> QTextCharFormat:
    made = QTextCharFormat()
    made.setForeground(QColor(colour))
    return made
