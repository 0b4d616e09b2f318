"""The requests that test devices. Each worker takes the CPU, one GPU or one remote."""

from dataclasses import dataclass

from elbowroom.devices.machine import Gpu
from elbowroom.diagnostics.hardware_findings import DeviceTest, Facts
from elbowroom.ipc.protocol import CheckRequest


@dataclass(frozen=True)
class Reached:
    """The CPU is described like a GPU that shares RAM."""

    device: Gpu
    facts: Facts
    worker_bytes: int  # the most RAM that the worker holds besides the device's buffers
    cache_bytes: int = 0  # 0 if unknown


@dataclass(frozen=True)
class Reach(CheckRequest[tuple[Reached, ...]]):
    """Take and hold a GPU of this machine, all of a remote's devices, or else the CPU."""

    patience_s: float  # a longer silence, from now on, is a hang
    threads: int | None = None
    gpu: int | None = None
    remote: str | None = None


@dataclass(frozen=True)
class Fill(CheckRequest[int]):
    """Fill memory with weights and patterns. Sends a `CheckRun` a block; gives weight bytes."""

    position: int  # among those reached
    size: int
    seconds: float  # after which it makes do with what is filled


@dataclass(frozen=True)
class Attempt(CheckRequest[None]):
    """Sends a `CheckRun` for each test that the device supports."""

    position: int
    trials: tuple[DeviceTest, ...]


@dataclass(frozen=True)
class ReadFacts(CheckRequest[Facts]):
    """Again, because clocks mean most under load."""

    position: int
