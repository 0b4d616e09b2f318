"""From starting the program to a window that has drawn a typed letter, with a model remembered."""

import statistics
import subprocess
import sys
import time

RUNS = 7
# Nothing of the benchmark's is imported before the letter is on the screen.
PROGRAM = """
import time
from PySide6.QtWidgets import QApplication
from elbowroom.entry import main

def type_and_go_on():
    from PySide6.QtCore import QCoreApplication, QEvent, Qt
    from PySide6.QtGui import QKeyEvent

    window = next(w for w in QApplication.topLevelWidgets() if w.isVisible())
    while not (window.windowHandle().isExposed() and QApplication.focusWidget()):
        QCoreApplication.processEvents()
    box = QApplication.focusWidget()
    box.clear()  # of the last run's unsent message
    key = QKeyEvent(QEvent.Type.KeyPress, Qt.Key.Key_A, Qt.KeyboardModifier.NoModifier, "a")
    QCoreApplication.sendEvent(box, key)
    box.repaint()
    QCoreApplication.processEvents()
    assert box.toPlainText() == "a"
    print(time.time())

    from tests.benchmarks.display import StallMeter, wait
    meter = StallMeter()
    wait(3)
    print(meter.stop())
    assert window.inspector.monitor.latency_graph.isVisible()
    window.close()
    return 0

QApplication.exec = staticmethod(type_and_go_on)
main()
"""


def launch():
    started = time.time()
    command = [sys.executable, "-c", PROGRAM]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=60).stdout
    typed, stall_ms = map(float, output.split())
    return typed - started, stall_ms


def main():
    from elbowroom.ui.window_state import WindowState, write_window_state
    from tests.benchmarks.display import private_display, report
    from tests.support.real_models import smol

    model = smol("360M", "Q4_0")
    with private_display():
        write_window_state(WindowState(model=str(model)), WindowState())
        seconds, stalls = zip(*(launch() for _ in range(RUNS)), strict=True)
    median = statistics.median
    report(
        f"Launch to a window that takes typing (median of {RUNS})",
        f"{median(seconds):.2f} s",
        "0.6 s",
    )
    report("  the slowest", f"{max(seconds):.2f} s")
    report(
        "Longest stall in the next 3 s, as the graphs arrive (median)", f"{median(stalls):.0f} ms"
    )


if __name__ == "__main__":
    main()
