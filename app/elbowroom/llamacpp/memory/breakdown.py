"""Read the engine's exact buffer sizes, which it offers only as a C++ `std::map`.

Only GNU's layout of that map is read, since a wrong guess at another would follow a wild pointer.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from ctypes import Structure, c_size_t, c_void_p

from elbowroom.buffers import BufferKind
from elbowroom.llamacpp.bindings import backend, function, text
from elbowroom.llamacpp.context import Context
from elbowroom.llamacpp.log import LOG_PRECISION, LoggedBuffer

_KINDS = (BufferKind.WEIGHTS, BufferKind.KV_CACHE, BufferKind.COMPUTE)
_MOST_TYPES = 64


class _Map(Structure):
    _fields_ = tuple(
        (name, c_size_t) for name in ("order", "colour", "root", "first", "last", "count")
    )


class _Node(Structure):
    _fields_ = (
        *((name, c_size_t) for name in ("colour", "parent", "left", "right", "buffer_type")),
        ("sizes", c_size_t * len(_KINDS)),
    )


_read = function("_Z26llama_get_memory_breakdownPK13llama_context", _Map, c_void_p)
# A function of GNU's C++ library, which is found only if the engine is linked to it.
_IS_GNU = sys.platform == "linux" and function(
    "_ZSt18_Rb_tree_incrementPSt18_Rb_tree_node_base", None
)


def breakdown(context: Context, logged: list[LoggedBuffer]) -> list[LoggedBuffer] | None:
    """To the byte. None if the sizes cannot be read, or if they disagree with the log."""
    if not (_read and _IS_GNU):
        return None
    sizes = [
        LoggedBuffer(text(backend.buft_name(node.buffer_type)), kind, size)
        for node in _nodes(_read(context))
        for kind, size in zip(_KINDS, node.sizes, strict=True)
        if size
    ]
    if not (sizes and _agrees(sizes, logged)):
        return None
    return [*sizes, *(buffer for buffer in logged if buffer.kind is BufferKind.OUTPUT)]


def _agrees(read: list[LoggedBuffer], logged: list[LoggedBuffer]) -> bool:
    """A dry run logs the sizes of its compute buffers only."""
    computes = [buffer for buffer in logged if buffer.kind is BufferKind.COMPUTE]
    differences = Counter[str]()
    for sign, buffers in ((1, read), (-1, computes)):
        for buffer in (b for b in buffers if b.kind is BufferKind.COMPUTE):
            differences[buffer.buffer_type] += sign * buffer.bytes
    return all(abs(differences[b.buffer_type]) <= LOG_PRECISION * len(computes) for b in computes)


def _nodes(tree: _Map) -> Iterator[_Node]:
    """A few dozen bytes each, they are left unfreed rather than risk the wrong allocator."""
    waiting = [tree.root] if 0 < tree.count <= _MOST_TYPES else []
    while waiting:
        node = _Node.from_address(waiting.pop())
        waiting += filter(None, (node.left, node.right))
        yield node
