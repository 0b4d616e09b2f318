"""Load, chat and unload in the real window, again and again: nothing may pile up.

It takes a few minutes. An argument sets the number of cycles.
"""

import gc
import statistics
import sys
import time
from typing import NamedTuple

import psutil
from PySide6.QtCore import QObject

from elbowroom.paths import cache_folder
from elbowroom.sizes import MIB
from elbowroom.ui.application import create_application
from elbowroom.ui.session import State
from elbowroom.ui.window_state import restored_window
from tests.benchmarks.display import private_display, report, wait
from tests.benchmarks.window import PATIENCE_S, ask
from tests.support.real_models import smol

CYCLES = 100
WARM_UP = 10
IDLE_S = 8
PROCESS = psutil.Process()


class Reading(NamedTuple):
    resident: int
    descriptors: int
    threads: int
    qt_objects: int
    python_blocks: int
    workers: int


def read(window):
    gc.collect()
    return Reading(
        PROCESS.memory_info().rss,
        PROCESS.num_fds(),
        PROCESS.num_threads(),
        len(window.findChildren(QObject)),
        sys.getallocatedblocks(),  # listing the objects would break a tuple being built elsewhere
        len(workers()),
    )


def workers():
    """A zombie counts."""
    return [child for child in PROCESS.children(recursive=True) if child.name() != "Xvfb"]


def wait_for(session, state):
    while session.state is not state:
        assert not session.failure, session.failure
        wait(PATIENCE_S, session.state_changed)


def cycle(window, number):
    """Returns the processes that it saw."""
    session = window.session
    session.load()
    wait_for(session, State.READY)
    ask(window, f"Name a thing that costs {number} dollars.")
    assert wait(PATIENCE_S, session.done).reply_tokens
    seen = workers()
    session.unload()
    wait_for(session, State.PLANNED)
    wait(0.25)
    return seen + workers()


def idle(name):
    def used():
        return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in workers())

    wait(3)
    before, started = used(), time.perf_counter()
    wait(IDLE_S)
    share = (used() - before) / (time.perf_counter() - started)
    report(f"Idle {name}, with its workers, of a core", f"{share:.2%}", "under 1%")


def report_growth(readings):
    """Medians, since one reading may catch a file or a thread at work."""
    span = max(1, len(readings) // 10)
    first, last = (
        Reading(*map(statistics.median_low, zip(*part, strict=True)))
        for part in (readings[:span], readings[-span:])
    )
    memory = f"{first.resident / MIB:.1f} to {last.resident / MIB:.1f}"
    report(f"The window's memory over {len(readings)} cycles, in MiB", memory, "flat")
    for field, name in zip(
        Reading._fields[1:],
        ("File descriptors", "Threads", "Qt objects", "Python blocks", "Workers after unloading"),
        strict=True,
    ):
        report(name, f"{getattr(first, field)} to {getattr(last, field)}", "flat")


def main():
    cycles = int(sys.argv[1]) if sys.argv[1:] else CYCLES
    model = smol("135M")
    with private_display():
        application = create_application()
        window = restored_window(model)
        window.show()
        window.start_slow_parts()
        window.session.set_values({"max_tokens": 12})
        wait_for(window.session, State.PLANNED)
        seen, readings = set(), []
        for number in range(WARM_UP + cycles):
            seen.update(cycle(window, number))
            readings.append(read(window))
        report_growth(readings[WARM_UP:])
        idle("without a model")
        window.session.load()
        wait_for(window.session, State.READY)
        idle("with a model loaded")
        seen.update(workers())
        window.close()
        left = [process for process in seen if process.is_running()]
        report("Processes left after closing", f"{len(left)} of {len(seen)}", "0")
        report("Scratch folders left", str(len([*cache_folder().glob(".scratch-*")])), "0")
        application.shutdown()


if __name__ == "__main__":
    main()
