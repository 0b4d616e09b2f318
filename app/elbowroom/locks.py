"""Taking turns at a file with other windows and commands. A lock ends with its process."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from elbowroom.errors import UserError
from elbowroom.paths import cache_folder

_BRIEF_S = 2.0


@contextmanager
def locked(
    target: Path, while_waiting: Callable[[], None] = lambda: None, folder: Path | None = None
) -> Iterator[None]:
    """Not re-entrant. `while_waiting` is called ten times a second, and may raise to give up."""
    from filelock import FileLock, Timeout

    folder = folder or cache_folder() / "locks"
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


def locked_briefly(target: Path) -> AbstractContextManager[None]:
    """For a window's own files, which neither a frozen window nor a broken cache may hold up."""
    deadline = time.monotonic() + _BRIEF_S

    def give_up() -> None:
        if time.monotonic() > deadline:
            raise UserError(f"{target} cannot be saved: another window is holding it.")

    return locked(target, give_up, target.parent / ".locks")
