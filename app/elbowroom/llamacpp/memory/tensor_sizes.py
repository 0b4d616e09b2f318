"""A dry run's buffer sizes through the C interface alone, where the breakdown cannot be read.

The log has the compute and output buffers, but 0 for weights and KV cache. Those are lists of
tensors, which the engine shows to each buffer type as it sizes a graph, and can size as a whole.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from ctypes import Structure, addressof, c_char_p, c_int, c_size_t, c_void_p, sizeof
from dataclasses import replace
from functools import partial

from elbowroom.buffers import Buffer, BufferKind
from elbowroom.llamacpp.bindings import backend, function, ggml, text
from elbowroom.llamacpp.log import LOG_PRECISION, EngineFault, LoggedBuffer
from elbowroom.llamacpp.structures import WEIGHTS_USAGE, BufferType, Tensor, overridden

_TENSOR = 0  # GGML_OBJECT_TYPE_TENSOR
_LARGEST_ROTATION = 4 * 512**2  # one for each KV tensor, as wide as a head at most
_name = function("ggml_get_name", c_char_p, c_void_p)


class _Object(Structure):
    """ggml's record before each member of a list. Offsets count from the first record."""

    _fields_ = (("offset", c_size_t), ("size", c_size_t), ("next", c_void_p), ("type", c_int))


def tensor_sizes(
    devices: Iterable[int], logged: list[LoggedBuffer], make_context: Callable[[], None]
) -> list[LoggedBuffer]:
    """`make_context` makes and frees a context like the one that wrote `logged`."""
    # The log rounds to the nearest, and a plan must not fall short.
    sizes = [
        replace(buffer, bytes=buffer.bytes + LOG_PRECISION // 2 + 1)
        for buffer in logged
        if buffer.kind is BufferKind.COMPUTE
    ]
    sizes += [buffer for buffer in logged if buffer.kind is BufferKind.OUTPUT]
    lists: dict[int, LoggedBuffer] = {}
    longest = 0  # of the KV cache's lists

    def note(_type: int, tensor: Tensor, _size: int) -> None:
        nonlocal longest
        if tensor.buffer and tensor.buffer not in lists:
            # Noted first: sizing the list comes back here for each of its tensors.
            lists[tensor.buffer] = _named(tensor, 0)
            members = _list_of(addressof(tensor))
            lists[tensor.buffer] = _named(tensor, _size_of_list(tensor, members))
            if _kind_of(tensor) is BufferKind.KV_CACHE:
                longest = max(longest, len(members))

    buffer_types = {backend.cpu_buffer_type()}
    for device in devices:
        buffer_types |= {backend.dev_buffer_type(device), backend.dev_host_buffer_type(device)}
    _show_tensors(filter(None, buffer_types), note, make_context)
    if not any(buffer.kind is BufferKind.WEIGHTS for buffer in lists.values()):
        raise EngineFault("the engine's buffers could not be measured")
    return [*lists.values(), *_unseen_caches(logged, list(lists.values()), longest), *sizes]


def largest_pieces(
    buffers: list[Buffer], devices: dict[int, str], make_context: Callable[[], object]
) -> tuple[Buffer, ...]:
    """The engine packs tensors into blocks, and never splits one. `devices` is by buffer type."""
    largest = Counter[tuple[str, BufferKind]]()

    def note(buffer_type: int, tensor: Tensor, size: int) -> None:
        key = devices[buffer_type], _kind_of(tensor)
        largest[key] = max(largest[key], size)

    if buffers:
        _show_tensors(devices, note, make_context)
    blocks = {name: backend.buft_get_max_size(kind) for kind, name in devices.items()}
    return tuple(
        replace(b, bytes=min(b.bytes, max(blocks[b.device], largest[b.device, b.kind])))
        for b in buffers
    )


def _show_tensors(
    types: Iterable[int], note: Callable[[int, Tensor, int], None], work: Callable[[], object]
) -> None:
    """Note the buffer type and size of each tensor that is sized in the work, except views."""

    def size_of(own_type: int, original: BufferType, asked_type: int, address: int) -> int:
        ask, tensor = original.get_alloc_size, Tensor.from_address(address)
        size: int = ask(asked_type, address) if ask else ggml.nbytes(address)
        if not tensor.view_source:
            note(own_type, tensor, size)
        return size

    with ExitStack() as stack:
        for own_type in types:
            watched = BufferType.from_address(own_type)
            watch = partial(size_of, own_type, BufferType.from_buffer_copy(watched))
            stack.enter_context(overridden(watched, get_alloc_size=watch))
        work()


def _unseen_caches(
    logged: list[LoggedBuffer], seen: list[LoggedBuffer], tensors: int
) -> list[LoggedBuffer]:
    """A few architectures make rotation matrices that no graph uses. Allow for the largest."""
    made, found = (
        Counter(buffer.buffer_type for buffer in buffers if buffer.kind is BufferKind.KV_CACHE)
        for buffers in (logged, seen)
    )
    size = tensors * _LARGEST_ROTATION
    return [LoggedBuffer(name, BufferKind.KV_CACHE, size) for name in (made - found).elements()]


def _kind_of(tensor: Tensor) -> BufferKind:
    if not tensor.buffer:
        return BufferKind.COMPUTE
    # A quantised KV cache has rotation matrices, which the engine marks as weights.
    is_marked = backend.buffer_get_usage(tensor.buffer) == WEIGHTS_USAGE
    is_cache = not is_marked or _name(addressof(tensor)).startswith(b"cache_")
    return BufferKind.KV_CACHE if is_cache else BufferKind.WEIGHTS


def _named(tensor: Tensor, size: int) -> LoggedBuffer:
    name = text(backend.buft_name(backend.buffer_get_type(tensor.buffer)))
    return LoggedBuffer(name, _kind_of(tensor), size)


def _list_of(address: int) -> list[int]:
    """From the list's first tensor, since a graph need not use them all."""
    start = at = address - _Object.from_address(address - sizeof(_Object)).offset
    members = []
    while at:
        record = _Object.from_address(at)
        if record.type == _TENSOR:
            members.append(start + record.offset)
        at = record.next
    return members


def _size_of_list(tensor: Tensor, members: list[int]) -> int:
    array = (c_void_p * len(members))(*members)
    buffer_type = backend.buffer_get_type(tensor.buffer)
    return int(backend.buft_get_alloc_size_n(buffer_type, array, len(members)))
