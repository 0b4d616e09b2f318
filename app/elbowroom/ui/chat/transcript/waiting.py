"""What a reply is waiting for, in words, once the wait is long enough to wonder about."""

from PySide6.QtCore import QObject, QTimer, Signal

from elbowroom.progress import Progress
from elbowroom.ui.session import Session
from elbowroom.ui.widgets.progress import Rate

_QUIET_MS = 700


class Waiting(QObject):
    changed = Signal(str)

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self._rate, self._words = Rate(), ""
        self._quiet = QTimer(self, singleShot=True, interval=_QUIET_MS)
        self._quiet.timeout.connect(self._tell)
        session.progress.connect(self._advance)

    def begin(self) -> None:
        self._rate, self._words = Rate(), ""
        self._quiet.start()

    def _advance(self, progress: Progress) -> None:
        self._rate.add(progress)
        parts = (progress.label, f"{progress.fraction:.0%}", self._rate.time_left)
        self._words = " · ".join(filter(None, parts))
        if not self._quiet.isActive():
            self._tell()

    def _tell(self) -> None:
        self.changed.emit(self._words)
