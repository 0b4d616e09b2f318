"""A second planner, so that the library's dry runs never hold up the chosen model's."""

from collections.abc import Callable
from typing import TypeVar

from PySide6.QtCore import QObject

from elbowroom.errors import UserError
from elbowroom.progress import Cancel
from elbowroom.runtime.planner import Planner
from elbowroom.ui.background import Background, timer

T = TypeVar("T")

_IDLE_MS = 3000


class BackgroundPlanner(Background):
    """Its process ends, and gives its memory back, soon after the last job."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._planner: Planner | None = None
        self._idle = timer(self, _IDLE_MS, self._release_if_idle, repeats=True)

    def use(
        self,
        work: Callable[[Planner, Cancel], T],
        done: Callable[[T], object],
        failed: Callable[[UserError], object],
        cancelled: Callable[[], object] = lambda: None,
    ) -> Cancel:
        planner = self._planner = self._planner or Planner()
        self._idle.start()
        return self.start(lambda cancel: work(planner, cancel), done, failed, cancelled)

    def close(self) -> None:
        super().close()
        self._idle.stop()
        if self._planner:
            self._planner.close()

    def _release_if_idle(self) -> None:
        if not self.busy and (planner := self._planner):
            self._idle.stop()
            self._planner = None
            self.start(lambda _: planner.close())
