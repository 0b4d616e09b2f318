"""Linux's memory policy calls, which the C library does not wrap, and thread affinity."""

import ctypes
import errno
import mmap
import os
import platform
import sys
from collections.abc import Iterable
from contextlib import suppress
from ctypes import c_long, c_ulong
from enum import IntEnum

import psutil

_CALLS = {
    "x86_64": {"mbind": 237, "set_mempolicy": 238},
    "aarch64": {"mbind": 235, "set_mempolicy": 237},
    "riscv64": {"mbind": 235, "set_mempolicy": 237},
    "ppc64le": {"mbind": 259, "set_mempolicy": 261},
}
_WORD_BITS = 8 * ctypes.sizeof(c_ulong)
_MOVE_PAGES = 2  # MPOL_MF_MOVE


class Mode(IntEnum):
    DEFAULT = 0
    PREFERRED = 1
    BIND = 2
    INTERLEAVE = 3


def refusal() -> str:
    """The system's reason, if it forbids these calls, as many containers do."""
    try:
        set_for_range(0, 0, Mode.DEFAULT, ())
    except OSError as error:
        return str(error.strerror)
    return ""


def set_for_range(start: int, size: int, mode: Mode, nodes: tuple[int, ...]) -> None:
    """Pages that exist already are moved to the nodes, if any are given. Raises `OSError`."""
    first = start - start % mmap.PAGESIZE
    _call("mbind", first, start + size - first, mode, *_mask(nodes), _MOVE_PAGES if nodes else 0)


def set_for_thread(mode: Mode, nodes: tuple[int, ...] = ()) -> None:
    """Raises `OSError`."""
    _call("set_mempolicy", mode, *_mask(nodes))


def keep_threads_on(cpus: Iterable[int]) -> None:
    """Those that start later inherit it. Raises `OSError`."""
    if sys.platform == "linux":
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cpus)


def _mask(nodes: tuple[int, ...]) -> tuple["ctypes.Array[c_ulong]", int]:
    words = (c_ulong * (max(nodes, default=0) // _WORD_BITS + 1))()
    for node in nodes:
        words[node // _WORD_BITS] |= 1 << node % _WORD_BITS
    return words, len(words) * _WORD_BITS + 1  # the kernel reads one bit fewer than it is told


def _call(name: str, *arguments: "int | ctypes.Array[c_ulong]") -> None:
    numbers = _CALLS.get(platform.machine()) if sys.platform == "linux" else None
    failure = errno.ENOSYS
    if numbers:
        words = (c_long(value) if isinstance(value, int) else value for value in arguments)
        if ctypes.CDLL(None, use_errno=True).syscall(c_long(numbers[name]), *words) == 0:
            return
        failure = ctypes.get_errno()
    raise OSError(failure, os.strerror(failure))
