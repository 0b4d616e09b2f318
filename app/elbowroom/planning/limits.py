"""Hold one footprint against a machine's limits."""

from dataclasses import dataclass

from elbowroom.buffers import BufferKind, bytes_by_kind, is_system
from elbowroom.devices.machine import Machine, gpu_device
from elbowroom.planning.footprint import Footprint, LoadConfig
from elbowroom.planning.memory_pools import pools, tier_pools
from elbowroom.planning.plan import MemoryPool, Problem
from elbowroom.planning.tier_placement import mode_in_use
from elbowroom.settings import LoadSettings, PlacementMode
from elbowroom.sizes import format_size


@dataclass(frozen=True)
class Checked:
    config: LoadConfig
    footprint: Footprint
    pools: tuple[MemoryPool, ...]
    mode: PlacementMode
    tiers: tuple[MemoryPool, ...]
    spare_bytes: int  # in the tightest pool that is used, and can refuse a plan
    problems: tuple[Problem, ...]
    notes: tuple[str, ...] = ()  # on automatic settings that the engine failed with

    @property
    def fits(self) -> bool:
        return not self.problems

    @property
    def fits_gpus(self) -> bool:
        return all(is_system(problem.device) for problem in self.problems)


def check(
    config: LoadConfig, footprint: Footprint, machine: Machine, asked: LoadSettings
) -> Checked:
    found = pools(footprint, machine, asked.memory_limit)
    mode = mode_in_use(machine, asked.memory_tiers, footprint.uses_processor)
    tiers = tier_pools(footprint, machine, mode)
    # A tier overflows into the next, unless that is barred.
    binding = [pool for pool in (*found, *(tiers[:1] if mode == "fast" else ())) if pool.buffers]
    problems = [_capacity(pool) for pool in binding if pool.spare_bytes < 0]
    for index, gpu in enumerate(machine.gpus):
        device = gpu_device(index)
        pieces = bytes_by_kind(p for p in footprint.largest_pieces if p.device == device)
        maximum = gpu.max_buffer_bytes
        if maximum and max(pieces.values()) > maximum:
            problems.append(_single_buffer(device, gpu.name, pieces, maximum))
    spare = min(pool.spare_bytes for pool in binding)
    return Checked(config, footprint, found, mode, tiers, spare, tuple(problems))


def _capacity(pool: MemoryPool) -> Problem:
    parts = ", ".join(
        f"{kind} {format_size(size)}" for kind, size in bytes_by_kind(pool.buffers).items() if size
    )
    name = pool.label if is_system(pool.device) else f"{pool.device} ({pool.label})"
    return Problem(
        "capacity",
        pool.device,
        f"{name} is {format_size(-pool.spare_bytes)} short: it needs "
        f"{format_size(pool.needed_bytes)} ({parts}) and may use "
        f"{format_size(pool.limit_bytes)} ({pool.limit_reason}).",
        -pool.spare_bytes,
    )


def _single_buffer(device: str, name: str, pieces: dict[BufferKind, int], maximum: int) -> Problem:
    too_large = " and ".join(
        f"{kind} ({format_size(size)})" for kind, size in pieces.items() if size > maximum
    )
    return Problem(
        "single_buffer",
        device,
        f"{device} ({name}) allows {format_size(maximum)} in one buffer, and the engine needs "
        f"a larger one for {too_large}.",
        max(pieces.values()) - maximum,
    )
