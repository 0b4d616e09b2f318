"""Save a moment after a change, off the UI thread."""

import time
from collections.abc import Callable
from contextlib import suppress

from PySide6.QtCore import QObject, Signal

from elbowroom.errors import UserError
from elbowroom.ui.background import Background, timer

Write = Callable[[], object]
_DELAY_MS = 1000
_RETRY_MS = 5000
_CLOSING_WAIT_S = 5


class Autosave(QObject):
    """`prepare` takes what is to be saved, on the UI thread, and returns what writes it."""

    failed = Signal(str)  # once, until a save has worked again

    def __init__(self, prepare: Callable[[], Write], parent: QObject) -> None:
        super().__init__(parent)
        self._prepare = prepare
        self._complained = False
        self._background = Background(self, "serial")
        self._delay = timer(self, _DELAY_MS, self._save)
        self._retry = timer(self, _RETRY_MS, self._save)

    def soon(self) -> None:
        """Further changes do not put it off."""
        if not self._delay.isActive():
            self._delay.start()

    def save_now(self) -> None:
        """Raises `UserError`."""
        self._background.join(time.monotonic() + _CLOSING_WAIT_S)
        self._prepare()()

    def close(self) -> None:
        self._delay.stop()
        self._retry.stop()
        self._background.close()
        with suppress(UserError):  # There is no window left to say it in.
            self.save_now()

    def _save(self) -> None:
        write = self._prepare()
        self._background.start(lambda _: write(), self._saved, self._complain)

    def _saved(self, _: object) -> None:
        self._complained = False

    def _complain(self, error: UserError) -> None:
        self._retry.start()
        if not self._complained:
            self._complained = True
            self.failed.emit(str(error))
