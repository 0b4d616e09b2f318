"""How Elbowroom starts itself as a worker, from a checkout, an installation or a bundle."""

import os
import pickle
import sys
from typing import IO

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
    if getattr(sys, "frozen", False):
        return [sys.executable, WORKER_FLAG]
    python = vars(sys)["_base_executable"] if _python_is_a_relay() else sys.executable
    # -P keeps the current folder, which may hold anything, off the import path.
    return [python, "-P", "-m", "elbowroom", WORKER_FLAG]


def worker_environment(scratch: str) -> dict[str, str]:
    # OpenMP's threads otherwise spin for milliseconds, and two engines on the same cores then
    # slow each other by hundreds of times.
    return (
        {"GOMP_SPINCOUNT": "1000"}
        | os.environ
        | _library_path()
        | ({"__PYVENV_LAUNCHER__": sys.executable} if _python_is_a_relay() else {})
        | (_HIDDEN_GPUS if gpu_is_off() else {})
        | {
            SCRATCH_VARIABLE: scratch,
            # An abort would otherwise attach a debugger and wait.
            "GGML_NO_BACKTRACE": "1",
            # Each further arena reserves 64 MiB of address space, and keeps freed memory apart.
            "MALLOC_ARENA_MAX": "1",
        }
    )


def write_message(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _python_is_a_relay() -> bool:
    """In a Windows environment it only starts the real one, whose memory is to be read."""
    return sys.platform == "win32" and sys.prefix != sys.base_prefix


def _library_path() -> dict[str, str]:
    """An empty entry, as `LD_LIBRARY_PATH=/x:$LD_LIBRARY_PATH` leaves, is the current folder."""
    if not (folders := os.environ.get("LD_LIBRARY_PATH")):
        return {}
    return {"LD_LIBRARY_PATH": ":".join(f for f in folders.split(":") if f.startswith("/"))}
