"""Time the devices for the expected speed, when nothing else is running."""

from functools import partial

from PySide6.QtCore import QObject, Signal

from elbowroom.planning.plan import Plan
from elbowroom.runtime.device_speeds import Timing, due_timings
from elbowroom.ui.background import Background, timer
from elbowroom.ui.session import Session

_CALM_MS = 1500  # after the window's own start, and after the last move of a slider
_RETRY_MS = 300_000


class SpeedTimer(QObject):
    timed = Signal()

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self._background = Background(self, "latest")
        self._tried: set[Timing] = set()  # lately, and perhaps in vain
        self._calm = timer(self, _CALM_MS, self._time)
        self._retry = timer(self, _RETRY_MS, self._tried.clear)
        session.state_changed.connect(self._follow)
        session.serving_changed.connect(self._follow)
        session.closing.connect(self._calm.stop)

    def is_coming(self, plan: Plan) -> bool:
        return not self._tried.issuperset(due_timings(plan))

    def _follow(self) -> None:
        """A load or a reply goes first, and would spoil the timing."""
        self._background.cancel()
        self._calm.start()

    def _time(self) -> None:
        session, plan = self._session, self._session.plan
        if plan and not (session.busy or session.serving) and self.is_coming(plan):
            due = due_timings(plan)

            def finished(_: object) -> None:
                self._tried.update(due)
                self._retry.start()
                self.timed.emit()

            timing = partial(session.expected_speed, plan)
            self._background.start(timing, finished, finished, cancelled=self._calm.start)
