"""A small table of live figures, painted so that a new value needs no new layout."""

from collections.abc import Sequence

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent

from elbowroom.ui.style import theme
from elbowroom.ui.widgets.controls import Label

_UNDERLINE_ROOM = 5


class Figures(Label):
    """The first row holds the headings, each with an optional colour beneath it."""

    def __init__(self, name: str, rows: int, keys: Sequence[str | None] = ()) -> None:
        super().__init__(" ", "caption")
        self.rows: list[list[str]] = []
        self._keys = keys
        self.setAccessibleName(name)
        self.ensurePolished()
        self._line = self.fontMetrics().height() + 1
        self.setFixedHeight(rows * self._line + (_UNDERLINE_ROOM if keys else 0))

    def show_rows(self, rows: list[list[str]]) -> None:
        if rows != self.rows:
            self.rows = rows
            self.setAccessibleDescription(". ".join(map(" ".join, zip(*rows, strict=True))))
            self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        if not self.rows:
            return
        colours, metrics = theme.colours(), self.fontMetrics()
        columns = list(zip(*self.rows, strict=True))
        least = metrics.horizontalAdvance("000 MiB")
        widths = [
            max(least if cells[0] else 0, *map(metrics.horizontalAdvance, cells))
            for cells in columns
        ]
        gap = (self.width() - sum(widths)) / (len(widths) - 1)
        left = 0.0
        with QPainter(self) as painter:
            for index, (cells, width) in enumerate(zip(columns, widths, strict=True)):
                top = 0
                for line, text in enumerate(cells):
                    painter.setPen(
                        QColor(colours.text if line == 1 and cells[0] else colours.muted)
                    )
                    area = QRectF(left, top, width, self._line)
                    painter.drawText(area, Qt.TextFlag.TextDontClip, text)
                    top += self._line + (_UNDERLINE_ROOM if self._keys and line == 0 else 0)
                if self._keys and (key := self._keys[index]):
                    painter.fillRect(round(left), self._line, width, 3, QColor(key))
                left += width + gap
