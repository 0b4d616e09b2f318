"""Who has the engine next: the user's own work, then the server's, then reading ahead."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

from elbowroom.progress import Cancel


class Precedence:
    def __init__(self) -> None:
        self.last_gave_way = False  # of the turns that were waited for
        self._lock = RLock()  # the hardware check loads within its own turn
        self._waiting: list[None] = []  # one for each caller that waits for its turn
        self._spare_work, self._idle_work = Cancel(), Cancel()

    @contextmanager
    def turn(self, cancel: Cancel, gives_way: bool = False) -> Iterator[None]:
        while gives_way and self._waiting:
            cancel.wait(0.01)
            cancel.check()
        self._waiting.append(None)
        self._end_lesser_work()
        try:
            while not self._lock.acquire(timeout=0.05):
                cancel.check()
        finally:
            self._waiting.pop()
        try:
            self.last_gave_way = gives_way
            yield
        finally:
            self._lock.release()

    @contextmanager
    def spare_turn(self, cancel: Cancel) -> Iterator[bool]:
        """Whoever asks next sets `cancel`. Yields whether the work may begin."""
        self._end_lesser_work()
        self._spare_work = cancel
        with self._lock:
            yield not (self._waiting or cancel.is_set())

    @contextmanager
    def turn_if_idle(self, cancel: Cancel | None = None) -> Iterator[bool]:
        """Never waits, and disturbs nothing. Whoever asks next sets `cancel`."""
        if not self._lock.acquire(blocking=False):
            yield False
            return
        try:
            self._idle_work = cancel or Cancel()
            yield not self._waiting
        finally:
            self._lock.release()

    def _end_lesser_work(self) -> None:
        self._spare_work.set()
        self._idle_work.set()
