"""Taking turns at a file with other windows and commands. A lock ends with its process."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from elbowroom.errors import UserError
from elbowroom.paths import cache_folder


def giving_up(target: Path, seconds: float = 2.0) -> Callable[[], None]:
    """A `while_waiting` for a window, which must not wait on one that is frozen."""
    deadline = time.monotonic() + seconds

    def check() -> None:
        if time.monotonic() > deadline:
            raise UserError(f"{target} cannot be saved: another window is holding it.")

    return check


@contextmanager
def locked(target: Path, while_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Not re-entrant. `while_waiting` is called ten times a second, and may raise to give up."""
    from filelock import FileLock, Timeout

    folder = cache_folder() / "locks"
    lock = FileLock(folder / hashlib.sha256(os.fsencode(target.absolute())).hexdigest()[:32])
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.1, poll_interval=0.01)
        except Timeout:
            while_waiting()
        except OSError as error:
            raise UserError(
                f"{target} cannot be changed, as {folder} cannot be written: {error.strerror}."
            ) from None
    try:
        yield
    finally:
        lock.release()
