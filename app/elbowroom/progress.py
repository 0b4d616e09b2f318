"""Progress reports and cancellation for long jobs."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import Literal

from elbowroom.errors import Cancelled


@dataclass(frozen=True)
class Progress:
    """`label` is for people, such as "Loading the model". A `total` of 0 means unknown."""

    label: str
    done: float
    total: float
    unit: Literal["bytes", "tokens", "fraction"] = "fraction"

    @property
    def fraction(self) -> float:
        return self.done / self.total if self.total else 0.0


OnProgress = Callable[[Progress], None]


class Throttle:
    """Lets progress through at a rate that a display can follow, and each new label at once."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._label, self._due = "", 0.0

    def allows(self, label: str) -> bool:
        now = time.monotonic()
        if label == self._label and now < self._due:
            return False
        self._label, self._due = label, now + self._interval_s
        return True


class Cancel(Event):
    """Set from any thread to stop the one piece of work that it was passed to."""

    def check(self) -> None:
        if self.is_set():
            raise Cancelled
