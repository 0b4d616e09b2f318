"""Read the engine's exact buffer sizes, which it offers only as a C++ `std::map`."""

import sys
from collections.abc import Iterator
from ctypes import Structure, c_size_t, c_void_p, sizeof
from dataclasses import dataclass

from elbowroom.buffers import Kind
from elbowroom.engine.worker.bindings import backend, function, text
from elbowroom.engine.worker.log import EngineFault, LoggedBuffer
from elbowroom.sizes import MIB

_KINDS = (Kind.WEIGHTS, Kind.CACHE, Kind.COMPUTE)
_LOG_PRECISION = MIB // 100
_MOST_TYPES = 64


class _Map(Structure):
    """As large as the largest layout. Each is returned through memory."""

    _fields_ = (("words", c_size_t * 6),)


@dataclass(frozen=True)
class _Tree:
    """Word positions. In every layout a node's key and value start at its fifth word."""

    root: int
    size: int
    children: tuple[int, int]


_LIBSTDCXX = _Tree(root=2, size=5, children=(2, 3))
_LIBCXX = _Tree(root=1, size=2, children=(0, 1))
_MSVC = _Tree(root=0, size=1, children=(0, 2))  # its root is the parent of a sentinel

_read = function("_Z26llama_get_memory_breakdownPK13llama_context", _Map, c_void_p)
_tree = _LIBCXX if sys.platform == "darwin" else _LIBSTDCXX
if _read is None:
    _tree = _MSVC
    _read = function(
        "?llama_get_memory_breakdown@@YA?AV?$map@PEAUggml_backend_buffer_type@@"
        "Ullama_memory_breakdown_data@@U?$less@PEAUggml_backend_buffer_type@@@std@@"
        "V?$allocator@U?$pair@QEAUggml_backend_buffer_type@@Ullama_memory_breakdown_data@@"
        "@std@@@4@@std@@PEBUllama_context@@@Z",
        _Map,
        c_void_p,
    )


def breakdown(context: int, logged: list[LoggedBuffer]) -> list[tuple[int, Kind, int]]:
    """Buffer type, kind and bytes. Sizes that disagree with the log are an error."""
    if _read is None:
        raise EngineFault("this build of the engine does not export its memory breakdown")
    sizes = [
        (buffer_type, kind, size)
        for buffer_type, *by_kind in _entries(list(_read(context).words))
        for kind, size in zip(_KINDS, by_kind, strict=True)
        if size
    ]
    for entry in logged:
        read = sum(
            size
            for buffer_type, kind, size in sizes
            if kind is Kind.COMPUTE and text(backend.buft_name(buffer_type)) == entry.buffer_type
        )
        if entry.kind is Kind.COMPUTE and not _agrees(read, entry, logged):
            raise EngineFault(f"the memory breakdown ({read}) disagrees with the log ({entry})")
    return sizes


def _agrees(read: int, entry: LoggedBuffer, logged: list[LoggedBuffer]) -> bool:
    same = [b.bytes for b in logged if (b.buffer_type, b.kind) == (entry.buffer_type, entry.kind)]
    return abs(read - sum(same)) <= _LOG_PRECISION * len(same)


def _entries(header: list[int]) -> Iterator[list[int]]:
    """The nodes, a few dozen bytes each, are left unfreed rather than risk the wrong allocator."""
    count, root, end = header[_tree.size], header[_tree.root], 0
    if not 0 < count <= _MOST_TYPES:
        raise EngineFault("the engine's memory breakdown has an unknown layout")
    if _tree is _MSVC:
        end, root = root, c_size_t.from_address(root + sizeof(c_size_t)).value
    waiting = [root]
    for _ in range(count):
        node = list((c_size_t * 8).from_address(waiting.pop()))
        waiting += [node[child] for child in _tree.children if node[child] != end]
        yield node[4:]
