"""The unit of memory that the plan, the live graph and the failure report share."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

CPU = "CPU"


class Kind(StrEnum):
    WEIGHTS = "weights"
    CACHE = "cache"
    COMPUTE = "compute"
    OUTPUT = "output"
    OVERHEAD = "overhead"
    GRAMMAR = "grammar"  # only once a reply has been held to a schema


@dataclass(frozen=True)
class Buffer:
    device: str
    kind: Kind
    bytes: int


def is_system(device: str) -> bool:
    """System memory as a whole, or one of its tiers."""
    return device.startswith(CPU)


def total_bytes(buffers: Iterable[Buffer]) -> int:
    return sum(buffer.bytes for buffer in buffers)


def bytes_by_kind(buffers: Iterable[Buffer]) -> dict[Kind, int]:
    """Every kind, in stacking order."""
    totals = dict.fromkeys(Kind, 0)
    for buffer in buffers:
        totals[buffer.kind] += buffer.bytes
    return totals


def shown_kinds(buffers: Iterable[Buffer]) -> list[Kind]:
    """Those that every model has, and any other that is among these."""
    present = {buffer.kind for buffer in buffers}
    return [kind for kind in Kind if kind is not Kind.GRAMMAR or kind in present]


def merged(buffers: Iterable[Buffer]) -> tuple[Buffer, ...]:
    """One buffer for each device and kind that holds anything, in a fixed order."""
    totals = Counter[tuple[str, Kind]]()
    for buffer in buffers:
        totals[buffer.device, buffer.kind] += buffer.bytes
    return tuple(
        Buffer(device, kind, totals[device, kind])
        for device in sorted({device for device, _ in totals})
        for kind in Kind
        if totals[device, kind]
    )
