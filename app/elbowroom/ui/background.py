"""Run blocking work, such as an autosave, off the UI thread, and hear the outcome on it."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Lock, Thread
from typing import Literal, ParamSpec, TypeVar

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from elbowroom.errors import Cancelled, UserError
from elbowroom.progress import Cancel

T = TypeVar("T")
P = ParamSpec("P")

# "parallel": all at once. "serial": one after another. "latest": a new job cancels the earlier
# ones, which are never heard from again.
Order = Literal["parallel", "serial", "latest"]

_SHUTDOWN_WAIT_S = 2.0
Write = Callable[[], object]
_DELAY_MS = 1000
_RETRY_MS = 5000
_CLOSING_WAIT_S = 5


class Bug(UserError):
    """An exception that nothing expected, in a form that the window can show."""

    def __init__(self, error: BaseException) -> None:
        logging.getLogger(__name__).error("Unexpected error", exc_info=error)
        super().__init__(
            f"Elbowroom met an error of its own ({type(error).__name__}: {error}).",
            "Try again, and please report it if it repeats.",
        )


def _ignore(*_: object) -> None:
    pass


class Background(QObject):
    """Make it a child of whatever uses it: `shut_down` finds it there."""

    _posted = Signal(object)

    def __init__(self, parent: QObject, order: Order = "parallel") -> None:
        super().__init__(parent)
        self._order = order
        self._lock = Lock()
        self._waiting: deque[Callable[[], None]] = deque()
        self._working = 0
        self._threads: list[Thread] = []
        self._pending: set[Cancel] = set()
        self._closed = False
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        """Whether an outcome is still to come."""
        return bool(self._pending)

    def start(
        self,
        work: Callable[[Cancel], T],
        done: Callable[[T], object] = _ignore,
        failed: Callable[[UserError], object] = _ignore,
        cancelled: Callable[[], object] = _ignore,
    ) -> Cancel:
        """Exactly one callback follows, on the UI thread. `cancelled` answers `Cancelled`."""
        cancel = Cancel()

        def finish(outcome: Callable[[], object]) -> None:
            if cancel in self._pending:
                self._pending.remove(cancel)
                outcome()

        def run() -> None:
            outcome: Callable[[], object]
            try:
                cancel.check()
                outcome = partial(done, work(cancel))
            except Cancelled:
                outcome = cancelled
            except Exception as error:
                outcome = partial(failed, error if isinstance(error, UserError) else Bug(error))
            self.post(partial(finish, outcome))

        if self._order == "latest":
            self.cancel()
        if not self._closed:
            self._pending.add(cancel)
            self._enqueue(run)
        return cancel

    def post(self, call: Callable[[], object]) -> None:
        """From any thread: make the call on the UI thread."""
        with suppress(RuntimeError):  # Qt has deleted this object with its parent.
            self._posted.emit(call)

    def relay(self, callback: Callable[P, object]) -> Callable[P, None]:
        """`callback` in a form that work can call, for progress and partial results."""
        return lambda *arguments, **named: self.post(partial(callback, *arguments, **named))

    def cancel(self) -> None:
        for cancel in self._pending:
            cancel.set()
        if self._order == "latest":
            self._pending.clear()

    def close(self) -> None:
        """Cancel everything. No callback follows."""
        self._closed = True
        self.cancel()
        self._pending.clear()

    def join(self, deadline: float) -> None:
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _enqueue(self, run: Callable[[], None]) -> None:
        with self._lock:
            self._waiting.append(run)
            if self._working and self._order != "parallel":
                return
            self._working += 1
        # A daemon, so that a call stuck on the network cannot keep a closed window's process alive.
        thread = Thread(target=self._drain, name="background", daemon=True)
        self._threads = [*filter(Thread.is_alive, self._threads), thread]
        thread.start()

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._working -= 1
                    return
                run = self._waiting.popleft()
            run()

    def _deliver(self, call: Callable[[], object]) -> None:
        if not self._closed:
            call()


def shut_down(root: QObject) -> None:
    """Cancel all background work under `root`, and give it a moment to end."""
    backgrounds = list(root.findChildren(Background))
    for background in backgrounds:
        background.close()
    deadline = time.monotonic() + _SHUTDOWN_WAIT_S
    for background in backgrounds:
        background.join(deadline)


def timer(parent: QObject, ms: int, call: Callable[[], object], repeats: bool = False) -> QTimer:
    """Makes the call this long after each `start`."""
    made = QTimer(parent, singleShot=not repeats, interval=ms)
    made.timeout.connect(call)
    return made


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
