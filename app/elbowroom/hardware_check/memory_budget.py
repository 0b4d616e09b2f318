"""How much of each device's memory the check fills."""

from collections.abc import Sequence

from elbowroom.ipc.check_protocol import Reached
from elbowroom.sizes import GIB, MIB

LEAST_BYTES = 8 * MIB
_SYSTEM_BYTES = 512 * MIB
_REMOTE_BYTES = 256 * MIB  # twice the largest cache of a GPU, and still quick to send
_GPU_BYTES = 16 * GIB
_CACHES = 3


def budgets(
    workers: Sequence[Sequence[Reached]], available_bytes: int, memory_limit: int | None
) -> list[int]:
    """For each device in turn: never more than half of what is free, wherever it is counted.

    The memory limit holds for all of the workers together.
    """
    devices = [reached for worker in workers for reached in worker]
    held = sum(max(reached.worker_bytes for reached in worker) for worker in workers if worker)
    sizes = [min(_wanted(reached), reached.device.free_bytes // 2) for reached in devices]
    shared = [reached.device.unified for reached in devices]
    sizes = _within((available_bytes - held) // 2, sizes, shared)
    if memory_limit is None:
        return sizes
    if memory_limit < held:
        return [0] * len(devices)
    in_process = [reached.device.unified and not reached.device.remote for reached in devices]
    return _within(memory_limit - held, sizes, in_process)


def _wanted(reached: Reached) -> int:
    if reached.device.remote:
        return _REMOTE_BYTES
    if reached.device.unified:
        return max(_SYSTEM_BYTES, _CACHES * reached.cache_bytes)
    return _GPU_BYTES


def _within(limit: int, sizes: list[int], is_bound: list[bool]) -> list[int]:
    total = sum(size for size, bound in zip(sizes, is_bound, strict=True) if bound)
    if total <= max(0, limit):
        return sizes
    return [
        size * max(0, limit) // total if bound else size
        for size, bound in zip(sizes, is_bound, strict=True)
    ]
