"""The command and the environment of a worker."""

import os

from elbowroom.child_processes import own_command, own_environment

WORKER_FLAG = "--engine-worker"
MATCHER_FLAG = "--schema-matcher"  # after that one, for the worker's own child
TYPESETTER_FLAG = "--typesetter"  # likewise, for the window's child that draws formulas
SCRATCH_VARIABLE = "ELBOWROOM_WORKER_SCRATCH"
FAULT_STATUS = 70
# On standard error: the lines before this one belong to work that is over.
FORGET_LINE = "-- done --"
# Set by a user, or by the supervisor once a driver has failed, for the workers that follow.
NO_GPU_VARIABLE = "ELBOWROOM_NO_GPU"
DRIVER_CRASHED, DRIVER_HUNG = "crashed", "hung"
# An engine that was built for one machine starts its drivers unless these tell it not to.
_HIDDEN_GPUS = {
    "GGML_DISABLE_VULKAN": "1",
    "CUDA_VISIBLE_DEVICES": "-1",
    "HIP_VISIBLE_DEVICES": "-1",
    "GGML_METAL_DEVICES": "0",
}


def driver_fault() -> str:
    """How the graphics driver ended an earlier worker; empty if it has not."""
    fault = os.environ.get(NO_GPU_VARIABLE, "")
    return fault if fault in (DRIVER_CRASHED, DRIVER_HUNG) else ""


def gpu_is_off() -> bool:
    return os.environ.get(NO_GPU_VARIABLE, "") not in ("", "0")


def worker_command() -> list[str]:
    return [*own_command(), WORKER_FLAG]


def worker_environment(scratch: str) -> dict[str, str]:
    # OpenMP's threads otherwise spin for milliseconds, and two engines on the same cores then
    # slow each other by hundreds of times.
    return (
        {"GOMP_SPINCOUNT": "1000"}
        | own_environment()
        | (_HIDDEN_GPUS if gpu_is_off() else {})
        | {
            SCRATCH_VARIABLE: scratch,
            # An abort would otherwise attach a debugger and wait.
            "GGML_NO_BACKTRACE": "1",
            # Each further arena reserves 64 MiB of address space, and keeps freed memory apart.
            "MALLOC_ARENA_MAX": "1",
        }
    )
