"""What the real window costs while a model loads and streams, with the graphs running."""

import statistics
import time

from elbowroom.ui.application import create_application
from elbowroom.ui.window_state import restored_window
from tests.benchmarks.display import StallMeter, private_display, report, wait
from tests.support.real_models import smol
from tests.support.window import send

TOKENS = 256
ROUNDS = 7
QUESTION = "Write a very long story about a lighthouse keeper."
PATIENCE_S = 120


class CpuMeter:
    """The share of one core that this process and the X server use."""

    def __init__(self, server):
        self._server = server
        self._start = self._read()

    def percent(self):
        used, wall = (now - then for now, then in zip(self._read(), self._start, strict=True))
        return 100 * used / wall

    def _read(self):
        return time.process_time() + sum(self._server.cpu_times()[:2]), time.perf_counter()


def ask(window, text=QUESTION):
    window.workspace.pane.new_chat()
    window.workspace.pane.composer.box.setPlainText(text)
    window.workspace.pane.composer.submitted.emit()


def stalls(window):
    meter = StallMeter()
    send(window, "Write a long Python class, and explain it.")
    wait(PATIENCE_S, window.session.done)
    report("Longest stall while loading and streaming", f"{meter.stop():.0f} ms", "50 ms")


def streaming(window, server):
    shares = []
    for _ in range(ROUNDS):
        ask(window)
        wait(PATIENCE_S, window.session.text)
        cpu = CpuMeter(server)
        wait(PATIENCE_S, window.session.done)
        shares.append(cpu.percent())
    share = statistics.median(shares)
    report("Window and X server while streaming, of a core", f"{share:.1f}%", "about 3%")


def stop(window, name, text, begun):
    times = []
    for attempt in range(3):
        ask(window, f"{attempt}. {text}")
        wait(PATIENCE_S, begun)
        wait(0.4 + attempt / 7)
        started = time.perf_counter()
        window.session.stop()
        assert wait(PATIENCE_S, window.session.done).finish == "cancelled"
        times.append(1000 * (time.perf_counter() - started))
    report(f"Stop {name} (slowest of 3)", f"{max(times):.0f} ms", "200 ms")


def idle(server):
    wait(3)
    cpu = CpuMeter(server)
    wait(8)
    report("Idle with a model loaded, of a core", f"{cpu.percent():.2f}%", "under 1%")


def main():
    model = smol("360M", "Q4_0")
    with private_display() as server:
        application = create_application()
        window = restored_window(model)
        window.show()
        window.start_slow_parts()
        window.session.set_values({"temperature": 0, "max_tokens": TOKENS})
        wait(4)
        assert window.inspector.monitor.latency_graph.isVisible()
        stalls(window)
        streaming(window, server)
        stop(window, "in a reply", QUESTION, window.session.text)
        stop(window, "in a long prompt", "One more line to read. " * 500, window.session.prompted)
        idle(server)
        window.close()
        application.shutdown()


if __name__ == "__main__":
    main()
