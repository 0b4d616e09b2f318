"""Back the engine's buffers with huge pages, which many Linux systems give only on request."""

import ctypes
import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from elbowroom.engine.worker.bindings import backend
from elbowroom.engine.worker.structures import BufferType, overridden


@contextmanager
def huge_pages() -> Iterator[None]:
    if sys.platform != "linux":
        yield
        return
    advise = ctypes.CDLL(None).madvise
    advise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

    def allocate(buffer_type: int, size: int) -> int | None:
        buffer: int | None = original.alloc_buffer(buffer_type, size)
        if buffer:
            start = backend.buffer_get_base(buffer)
            advise(start - start % mmap.PAGESIZE, size, mmap.MADV_HUGEPAGE)
        return buffer

    # Repacked weights are allocated through this type too.
    plain = BufferType.from_address(backend.cpu_buffer_type())
    with overridden(plain, alloc_buffer=allocate) as original:
        yield
