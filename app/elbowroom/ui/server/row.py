"""The server's place in the sidebar: a button for its settings, and its switch."""

from functools import cached_property
from typing import TYPE_CHECKING

from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QCheckBox, QDialog, QWidget

from elbowroom.errors import UserError
from elbowroom.ui.session import Session
from elbowroom.ui.style import theme
from elbowroom.ui.widgets.controls import button, row, tooltip

if TYPE_CHECKING:
    from elbowroom.ui.server.hosting import Hosting
_RING = 3  # room for the focus


class ServerRow(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._was_switched = False
        self.button = button("Local server", self.open_settings, "row", "broadcast")
        self.switch = Switch("Run the local server")
        self.switch.setToolTip(tooltip("Let other programs use your models"))
        self.switch.clicked.connect(self._switch)
        layout = row(self.button, self.switch, spacing=4)
        layout.setStretch(0, 1)
        self.setLayout(layout)

    @cached_property
    def hosting(self) -> "Hosting":
        """Not before the window is on the screen."""
        from elbowroom.ui.server.hosting import Hosting

        hosting = Hosting(self._session, self)
        hosting.changed.connect(self._show)
        hosting.settled.connect(self._tell)
        return hosting

    def open_settings(self) -> None:
        from elbowroom.ui.server.dialog import ServerDialog

        (self._dialog() or ServerDialog(self, self.hosting)).open()

    def _dialog(self) -> QDialog | None:
        return next((dialog for dialog in self.findChildren(QDialog) if dialog.isVisible()), None)

    def _show(self) -> None:
        hosting = self.hosting
        if not hosting.busy:
            self.switch.setChecked(bool(hosting.url))
        self.button.setToolTip(tooltip(hosting.url))

    def _switch(self, is_on: bool) -> None:
        self._was_switched = True
        self.hosting.change(is_on)

    def _tell(self, error: UserError | None) -> None:
        if error and not self._dialog():
            self._session.notice.emit(f"Local server: {error}")
        elif self._was_switched and self.hosting.url:
            self._session.notice.emit(f"Other programs can now use {self.hosting.url}")
        self._was_switched = False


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
