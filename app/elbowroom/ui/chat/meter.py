"""How much of the context the chat and the message being typed take."""

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from elbowroom.ui import theme

_RING = 14


class ContextMeter(QWidget):
    """Its size is fixed, so that a new figure lays nothing out again."""

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Context used")
        self.setFixedSize(self.fontMetrics().horizontalAdvance("888,888 / 888,888") + 28, 24)
        self.used = self.context = 0

    def show_use(self, chat: int, draft: int, context: int) -> None:
        if (chat + draft, context) == (self.used, self.context):
            return
        self.used, self.context = chat + draft, context
        words = f"Context: this chat takes {chat:,} of {context:,} tokens"
        words += f", and your message about {draft:,} more." if draft else "."
        self.setToolTip(words if context else "")
        self.setAccessibleDescription(self.toolTip())
        self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        if not self.context:
            return
        colours, share = theme.colours(), self.used / self.context
        alarm = colours.danger if share > 1 else colours.warning if share > 0.85 else ""
        ring = QRect(self.width() - _RING - 4, (self.height() - _RING) // 2, _RING, _RING)
        with QPainter(self) as painter:
            font = painter.font()
            font.setPointSizeF(font.pointSizeF() * 0.9)
            painter.setFont(font)
            painter.setPen(QColor(alarm or colours.muted))
            painter.drawText(
                self.rect().adjusted(0, 0, -_RING - 11, 0),
                Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter,
                f"{self.used:,} / {self.context:,}",
            )
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(QColor(colours.border), 2.5))
            painter.drawEllipse(ring)
            painter.setPen(QPen(QColor(alarm or colours.accent), 2.5))
            painter.drawArc(ring, 90 * 16, -round(min(share, 1) * 360 * 16))
