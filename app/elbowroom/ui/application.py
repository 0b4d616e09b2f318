"""Open the window, and run until it closes."""

import gc
import os
import signal
import sys
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QApplication

from elbowroom.paths import resources_folder
from elbowroom.ui.background import Bug
from elbowroom.ui.restoring import restored_window

_SLOW_PARTS_DELAY_MS = 50
_NO_DISPLAY = "There is no display to open a window on. `elbowroom --help` lists the commands."


def open_window(model: Path | None) -> int:
    if _has_no_display():
        print(_NO_DISPLAY, file=sys.stderr)
        return 1
    application = create_application()
    window = restored_window(model)
    sys.excepthook = lambda _, error, __: window.session.notice.emit(str(Bug(error)))
    # Python's own handler would wait for the next event. Chats and settings are already saved.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    window.show()
    window.activateWindow()  # Without a window manager, nothing else gives it the keyboard.
    QTimer.singleShot(_SLOW_PARTS_DELAY_MS, window, window.start_slow_parts)
    # What exists by now lasts as long as the window, so collections need not pause over it.
    gc.freeze()
    return application.exec()


def create_application() -> QApplication:
    # A repaint takes the interpreter's lock many times, and each time waits this long for a busy
    # background thread.
    sys.setswitchinterval(0.0005)
    QApplication.setApplicationName("Elbowroom")
    QApplication.setDesktopFileName("elbowroom")
    application = QApplication(sys.argv[:1])
    application.setWindowIcon(QIcon(str(resources_folder() / "icon.svg")))
    return application


def _has_no_display() -> bool:
    """Qt would abort."""
    named = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    return sys.platform == "linux" and not any(map(os.environ.get, named))
