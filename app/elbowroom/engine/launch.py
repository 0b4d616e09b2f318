"""How Elbowroom starts itself as a worker, from a checkout, an installation or a bundle."""

import os
import sys

WORKER_FLAG = "--engine-worker"
SCRATCH_VARIABLE = "ELBOWROOM_WORKER_SCRATCH"
FAULT_STATUS = 70
# On standard error: the lines before this one belong to work that is over.
FORGET_LINE = "-- done --"


def worker_command() -> list[str]:
    if getattr(sys, "frozen", False):
        return [sys.executable, WORKER_FLAG]
    # -P keeps the current folder, which may hold anything, off the import path.
    return [sys.executable, "-P", "-m", "elbowroom", WORKER_FLAG]


def worker_environment(scratch: str) -> dict[str, str]:
    # OpenMP's threads otherwise spin for milliseconds, and two engines on the same cores then
    # slow each other by hundreds of times.
    return (
        {"GOMP_SPINCOUNT": "1000"}
        | os.environ
        | {
            SCRATCH_VARIABLE: scratch,
            # An abort would otherwise attach a debugger and wait.
            "GGML_NO_BACKTRACE": "1",
            # Each further arena reserves 64 MiB of address space, and keeps freed memory apart.
            "MALLOC_ARENA_MAX": "1",
        }
    )
