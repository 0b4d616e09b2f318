"""Which memory each buffer draws on, and how much of it a model may use."""

from elbowroom.buffers import CPU, Buffer, total_bytes
from elbowroom.devices.machine import Gpu, Machine, gpu_device, tier_device
from elbowroom.planning.footprint import Footprint
from elbowroom.planning.plan import MemoryPool
from elbowroom.planning.tier_placement import spread, tier_headroom, tier_limit
from elbowroom.settings import PlacementMode
from elbowroom.sizes import MIB, format_size

HEADROOM_BYTES = 512 * MIB


def gpu_limit(gpu: Gpu) -> int:
    return max(0, gpu.free_bytes - HEADROOM_BYTES)


def pools(
    footprint: Footprint, machine: Machine, memory_limit: int | None
) -> tuple[MemoryPool, ...]:
    """Each GPU, then system memory under whichever of its limits is nearest."""

    def pool(
        device: str, label: str, limit: int, reason: str, members: tuple[str, ...]
    ) -> MemoryPool:
        return MemoryPool(device, label, max(0, limit), reason, members, _on(footprint, members))

    gpus = [
        pool(device, gpu.name, gpu_limit(gpu), _less(gpu.free_bytes, HEADROOM_BYTES), (device,))
        for device, gpu in _numbered(machine)
    ]
    available = machine.available_bytes
    headroom = max(HEADROOM_BYTES, available // 10)
    shared = (CPU, *(device for device, gpu in _numbered(machine) if gpu.unified))
    limits = [(available - headroom, _less(available, headroom), shared)]
    if memory_limit is not None:
        limits.append((memory_limit, "the memory limit", in_process(machine)))
    if machine.process_limit_bytes is not None:
        reason = (
            f"a process limit of {format_size(machine.process_limit_bytes)}, less "
            f"{format_size(footprint.reserved_bytes)} of reserved addresses"
        )
        limit = machine.process_limit_bytes - footprint.reserved_bytes
        limits.append((limit, reason, in_process(machine)))
    system = (pool(CPU, "System memory", *limit) for limit in limits)
    return (*gpus, min(system, key=lambda candidate: candidate.spare_bytes))


def tier_pools(
    footprint: Footprint, machine: Machine, mode: PlacementMode
) -> tuple[MemoryPool, ...]:
    """The parts of system memory, if it has several."""
    placed = spread(footprint.buffers, machine.tiers, mode)
    return tuple(
        MemoryPool(
            device := tier_device(index),
            tier.name,
            tier_limit(tier),
            _less(tier.free_bytes, tier_headroom(tier)),
            (device,),
            tuple(buffer for buffer in placed if buffer.device == device),
        )
        for index, tier in enumerate(machine.tiers if placed else ())
    )


def peak_bytes(footprint: Footprint, machine: Machine) -> int:
    return total_bytes(_on(footprint, in_process(machine)))


def in_process(machine: Machine) -> tuple[str, ...]:
    """A device lent over loopback uses this machine's memory, but in another process."""
    return (CPU, *(name for name, gpu in _numbered(machine) if gpu.unified and not gpu.remote))


def _numbered(machine: Machine) -> list[tuple[str, Gpu]]:
    return [(gpu_device(index), gpu) for index, gpu in enumerate(machine.gpus)]


def _on(footprint: Footprint, devices: tuple[str, ...]) -> tuple[Buffer, ...]:
    return tuple(buffer for buffer in footprint.buffers if buffer.device in devices)


def _less(free: int, headroom: int) -> str:
    return f"{format_size(free)} free, less {format_size(headroom)} of headroom"
