"""A thin progress bar, and the rate and time left of long work."""

import time
from collections import deque

from PySide6.QtWidgets import QProgressBar

from elbowroom.progress import Progress

_WINDOW_S = 5


class ProgressBar(QProgressBar):
    def __init__(self, name: str, maximum: int = 100) -> None:
        super().__init__(maximum=maximum, textVisible=False)
        self.setAccessibleName(name)

    def setValue(self, value: int) -> None:
        """Qt's own would paint the window at once, and a reply would wait for that."""
        if value != self.value():
            self.setUpdatesEnabled(False)
            super().setValue(value)
            self.setUpdatesEnabled(True)


class Rate:
    def __init__(self) -> None:
        self._latest = Progress("", 0, 0)
        self._recent: deque[tuple[float, float]] = deque()

    def add(self, progress: Progress) -> None:
        now = time.monotonic()
        if progress.label != self._latest.label or progress.done < self._latest.done:
            self._recent.clear()
        self._latest = progress
        self._recent.append((now, progress.done))
        # One older reading stays, since a slow step can outlast the window.
        while len(self._recent) > 2 and now - self._recent[1][0] > _WINDOW_S:
            self._recent.popleft()

    @property
    def per_second(self) -> float:
        """0 until it is known."""
        if not self._recent:
            return 0
        (began, before), (now, done) = self._recent[0], self._recent[-1]
        return (done - before) / (now - began) if now - began > 1 else 0

    @property
    def time_left(self) -> str:
        if not self.per_second:
            return ""
        left = max(1, (self._latest.total - self._latest.done) / self.per_second)
        return f"{left / 60:,.0f} min left" if left > 90 else f"{left:.0f} s left"
