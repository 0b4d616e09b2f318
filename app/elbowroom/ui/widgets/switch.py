"""An on/off switch."""

from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QCheckBox

from elbowroom.ui.style import theme

_RING = 3  # room for the focus


class Switch(QCheckBox):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setFixedSize(30 + 2 * _RING, 16 + 2 * _RING)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)

    def hitButton(self, position: QPoint) -> bool:
        return self.rect().contains(position)

    def paintEvent(self, _: QPaintEvent) -> None:
        colours, is_on = theme.colours(), self.isChecked()
        track = QRectF(self.rect()).adjusted(_RING, _RING, -_RING, -_RING)
        radius = track.height() / 2
        knob = QPointF(
            track.right() - radius if is_on else track.left() + radius, track.center().y()
        )
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if self.hasFocus():
                painter.setPen(QPen(QColor(colours.accent), 1.5))
                painter.drawRoundedRect(track.adjusted(-2, -2, 2, 2), radius + 2, radius + 2)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(colours.accent if is_on else colours.faint))
            painter.drawRoundedRect(track, radius, radius)
            painter.setBrush(QColor(colours.on_accent if is_on else colours.raised))
            painter.drawEllipse(knob, radius - 2, radius - 2)
