"""Hold one footprint against a machine's limits."""

from dataclasses import dataclass

from elbowroom.buffers import CPU, Kind, bytes_by_kind
from elbowroom.devices.machine import Machine, gpu_device
from elbowroom.planning.footprint import Footprint, Layout
from elbowroom.planning.plan import Pool, Problem
from elbowroom.planning.pools import pools
from elbowroom.sizes import format_size


@dataclass(frozen=True)
class Checked:
    layout: Layout
    footprint: Footprint
    pools: tuple[Pool, ...]
    problems: tuple[Problem, ...]

    @property
    def fits(self) -> bool:
        return not self.problems

    @property
    def fits_gpus(self) -> bool:
        return all(problem.device == CPU for problem in self.problems)


def check(
    layout: Layout, footprint: Footprint, machine: Machine, memory_limit: int | None
) -> Checked:
    found = pools(footprint, machine, memory_limit)
    problems = [_capacity(pool) for pool in found if pool.spare_bytes < 0]
    for index, gpu in enumerate(machine.gpus):
        device = gpu_device(index)
        pieces = bytes_by_kind(p for p in footprint.largest_pieces if p.device == device)
        maximum = gpu.max_buffer_bytes
        if maximum and max(pieces.values()) > maximum:
            problems.append(_single_buffer(device, gpu.name, pieces, maximum))
    return Checked(layout, footprint, found, tuple(problems))


def _capacity(pool: Pool) -> Problem:
    parts = ", ".join(
        f"{kind} {format_size(size)}" for kind, size in bytes_by_kind(pool.buffers).items() if size
    )
    name = pool.label if pool.device == CPU else f"{pool.device} ({pool.label})"
    return Problem(
        "capacity",
        pool.device,
        f"{name} is {format_size(-pool.spare_bytes)} short: it needs "
        f"{format_size(pool.needed_bytes)} ({parts}) and may use "
        f"{format_size(pool.limit_bytes)} ({pool.limit_reason}).",
        -pool.spare_bytes,
    )


def _single_buffer(device: str, name: str, pieces: dict[Kind, int], maximum: int) -> Problem:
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
