"""A machine as the planner sees it: this one, or one from a machine file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    name: str
    total_bytes: int
    free_bytes: int
    backend: str = "gpu"
    unified: bool = False  # its buffers are also system memory
    max_buffer_bytes: int | None = None
    remote: str | None = None  # HOST:PORT, if another process lends it


@dataclass(frozen=True)
class Machine:
    memory_bytes: int
    available_bytes: int  # without swap, and within any container limit
    gpus: tuple[Gpu, ...] = ()
    process_limit_bytes: int | None = None
    name: str = ""


def gpu_device(index: int) -> str:
    """The name that buffers on this GPU carry."""
    return f"GPU {index}"
