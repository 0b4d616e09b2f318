"""The colour of each kind of buffer."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent

from elbowroom.buffers import Buffer, shown_kinds
from elbowroom.ui import theme
from elbowroom.ui.colours import KIND_COLOURS
from elbowroom.ui.widgets import Label

_DOT = 7
_DOT_ROOM = _DOT + 3
_WIDEST_GAP = 14


class Legend(Label):
    def __init__(self) -> None:
        super().__init__(" ", "caption")
        self.show_kinds(())

    def show_kinds(self, buffers: tuple[Buffer, ...]) -> None:
        self._kinds = shown_kinds(buffers)
        self.setAccessibleName("Legend: " + ", ".join(self._kinds))
        self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        widths = [_DOT_ROOM + self.fontMetrics().horizontalAdvance(kind) for kind in self._kinds]
        gap = min(_WIDEST_GAP, (self.width() - sum(widths)) / (len(widths) - 1))
        left, height = 0.0, self.height()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for kind, width in zip(self._kinds, widths, strict=True):
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(QColor(KIND_COLOURS[kind]))
                painter.drawEllipse(QRectF(left, (height - _DOT + 1) / 2, _DOT, _DOT))
                painter.setPen(QColor(theme.colours().muted))
                area = QRectF(left + _DOT_ROOM, 0, width, height)
                painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, kind)
                left += width + gap
