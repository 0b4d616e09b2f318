"""Readings of this machine's system memory and processor."""

import os
import sys
from collections import Counter

import psutil

from elbowroom.devices.container import container_room


def total_memory() -> int:
    return psutil.virtual_memory().total


def available_memory() -> int:
    """What can be had without swapping."""
    available = psutil.virtual_memory().available
    room = container_room()
    return available if room is None else min(available, room)


def swapped_in_bytes() -> int:
    """A running total. Windows does not report it, and macOS counts file reads in it."""
    return psutil.swap_memory().sin if sys.platform == "linux" else 0


def process_limit() -> int | None:
    """A `ulimit` on memory, which the worker inherits."""
    if sys.platform != "linux":
        return None
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)


def usable_cores() -> int:
    """A second thread on one core only slows the engine down."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(cores, len(os.sched_getaffinity(0))) if sys.platform == "linux" else cores


def largest_programs(count: int = 3) -> tuple[tuple[str, int], ...]:
    """Names only: a command line can hold anything."""
    totals = Counter[str]()
    for process in psutil.process_iter(["name", "memory_info"]):
        if process.pid != os.getpid() and process.info["memory_info"]:
            totals[process.info["name"]] += process.info["memory_info"].rss
    return tuple(totals.most_common(count))
