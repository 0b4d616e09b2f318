"""The server's place in the sidebar: a button for its settings, and its switch."""

from functools import cached_property
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QDialog, QWidget

from elbowroom.errors import UserError
from elbowroom.ui.session import Session
from elbowroom.ui.widgets.controls import Switch, button, row, tooltip

if TYPE_CHECKING:
    from elbowroom.ui.server.hosting import Hosting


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
