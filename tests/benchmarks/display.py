"""A private X server and home folder, for benchmarks of the real window."""

import os
import subprocess
import tempfile
import time
from contextlib import contextmanager

import psutil


@contextmanager
def private_display():
    """Yields the X server's process."""
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x900x24", "-nolisten", "tcp"]
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen([*command, "-noreset"], stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            display = f":{server.stdout.readline().strip()}"
            os.environ.update(DISPLAY=display, QT_QPA_PLATFORM="xcb", ELBOWROOM_HOME=home)
            yield psutil.Process(server.pid)
        finally:
            server.terminate()


def wait(seconds, until=None):
    """Runs the event loop without polling. `until` is a signal that must come in that time."""
    from PySide6.QtCore import QEventLoop, QTimer

    loop, limit = QEventLoop(), QTimer(singleShot=True)
    limit.timeout.connect(lambda: loop.exit(1))
    limit.start(round(seconds * 1000))
    heard = []

    def hear(*arguments):
        heard.extend(arguments)
        loop.exit(0)

    if until is not None:
        until.connect(hear)
    timed_out = loop.exec()
    if until is not None:
        until.disconnect(hear)
        assert not timed_out, "the window did not answer"
    return heard[0] if heard else None


class StallMeter:
    """The longest gap between two ticks of a fast timer, in milliseconds."""

    def __init__(self):
        from PySide6.QtCore import Qt, QTimer

        self.longest_ms = 0.0
        self._last = time.perf_counter()
        self._timer = QTimer(interval=5, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._tick)
        self._timer.start()

    def stop(self):
        self._tick()
        self._timer.stop()
        return self.longest_ms

    def _tick(self):
        last, self._last = self._last, time.perf_counter()
        self.longest_ms = max(self.longest_ms, 1000 * (self._last - last))


def report(measure, figure, target=""):
    print(f"{measure:62}{figure:>16}   {target and 'target '}{target}", flush=True)
