"""A second launch hands its file to the window that is open.

The window holds a lock, which ends with its process, and watches a private folder. A launch leaves
a note there, and whoever deletes the note has it: the window, or the launch once it tires of
waiting. So a file opens exactly once, however the two race.
"""

import json
import os
import socket
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QFileSystemWatcher, QLockFile, QObject, QTimer, Signal

from elbowroom.paths import cache_folder

_PATIENCE_S = 5.0
_GLANCE_S = 0.01
_TOKEN = "XDG_ACTIVATION_TOKEN"  # Wayland raises a window only on this proof of a click
_ANY_PROCESS = -1


class SingleInstance(QObject):
    asked = Signal(object)  # the model's Path, or None

    def __init__(self, patience_s: float = _PATIENCE_S) -> None:
        super().__init__()
        self._patience_s = patience_s
        self._folder = cache_folder() / "launches" / _screen_name()
        self._lock = QLockFile(str(self._folder / "window.lock"))
        # Age only makes Qt ask the system, which keeps the lock of a living process.
        self._lock.setStaleLockTime(1000)
        self._watcher: QFileSystemWatcher | None = None

    def pass_on(self, model: Path | None) -> bool:
        """Whether an open window took the launch. If none did, this process is to open one."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._is_held_elsewhere():
                return False
            note = self._leave_note(model)
        except OSError:  # A cache that cannot be written must not keep the window shut.
            return False
        deadline = time.monotonic() + self._patience_s
        while note.exists() and time.monotonic() < deadline and self._is_held_elsewhere():
            time.sleep(_GLANCE_S)
        return not _take(note)

    def listen(self) -> None:
        """Needs the application to exist."""
        if not os.access(self._folder, os.W_OK):
            return
        self._watcher = QFileSystemWatcher([str(self._folder)], self)
        self._watcher.directoryChanged.connect(self._read_notes)
        QTimer.singleShot(0, self, self._read_notes)
        self._await_lock()

    def stop_listening(self) -> None:
        """A launch from now on waits for `release`, and so finds what the window saved last."""
        if self._watcher:
            self._watcher.blockSignals(True)
        self._watcher = None

    def release(self) -> None:
        self._lock.unlock()

    def _is_held_elsewhere(self) -> bool:
        if self._lock.isLocked() or self._lock.tryLock(0):
            return False
        return self._lock.error() == QLockFile.LockError.LockFailedError

    def _await_lock(self) -> None:
        """A window that opened beside a frozen one takes its place when that one is ended."""
        if self._watcher and self._is_held_elsewhere():
            QTimer.singleShot(round(1000 * self._patience_s), self, self._await_lock)

    def _leave_note(self, model: Path | None) -> Path:
        if sys.platform == "win32":
            import ctypes

            ctypes.windll.user32.AllowSetForegroundWindow(_ANY_PROCESS)
        content = {"model": str(model.absolute()) if model else "", "token": os.environ.get(_TOKEN)}
        part = self._folder / f"{time.time_ns()}-{os.urandom(4).hex()}.part"
        part.write_text(json.dumps(content))
        return part.replace(part.with_suffix(".note"))

    def _read_notes(self) -> None:
        for note in sorted(self._folder.glob("*.note")) if self._watcher else ():
            with suppress(OSError, ValueError, KeyError, TypeError):
                text, age_s = note.read_bytes(), time.time() - note.stat().st_mtime
                # An old note is from a launch that was killed while it waited.
                if _take(note) and age_s < 2 * self._patience_s:
                    content = json.loads(text)
                    if content["token"]:
                        os.environ[_TOKEN] = content["token"]
                    self.asked.emit(Path(content["model"]) if content["model"] else None)


def _take(note: Path) -> bool:
    try:
        note.unlink()
    except OSError:
        return False
    return True


def _screen_name() -> str:
    """A window on another display, or on a machine that shares the home folder, is out of sight."""
    display = os.environ.get("WAYLAND_DISPLAY") or os.environ.get("DISPLAY", "")
    return f"{zlib.crc32(os.fsencode(socket.gethostname() + display)):08x}"
