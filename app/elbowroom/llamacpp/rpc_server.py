"""Lend this machine's devices through the engine's RPC server."""

import ctypes
import sys
import time
from collections.abc import Callable
from threading import Thread
from typing import Any

import psutil

from elbowroom.devices import system
from elbowroom.errors import UserError
from elbowroom.ipc import process
from elbowroom.ipc.protocol import ServeRpc
from elbowroom.llamacpp import backends
from elbowroom.llamacpp.bindings import backend
from elbowroom.llamacpp.gpus import local_devices, local_gpus
from elbowroom.llamacpp.log import EngineLog
from elbowroom.llamacpp.structures import CPU_DEVICE, Device, overridden
from elbowroom.progress import Progress
from elbowroom.sizes import KIB

_MMAP_THRESHOLD = -3  # mallopt's name for it


def share(request: ServeRpc, log: EngineLog, send: Callable[[object], None]) -> None:
    """The GPUs, or the processor if there is none."""
    backends.require_rpc()
    _give_freed_buffers_back()
    processor = backend.dev_by_type(CPU_DEVICE)
    devices = local_devices() or (processor,)

    def true_memory(_: int, free: Any, total: Any) -> None:
        """The engine would call all of system memory free, whatever limits this process has."""
        free[0], total[0] = process.free_bytes(), system.total_memory()

    names = ", ".join(gpu.name for gpu in local_gpus()) or "the processor"

    def announce() -> None:
        while not any(c.status == psutil.CONN_LISTEN for c in psutil.Process().net_connections()):
            time.sleep(0.01)
        send(Progress(f"Lending {names} at {request.address}", 0, 0))

    Thread(target=announce, daemon=True).start()
    with overridden(Device.from_address(processor), get_memory=true_memory):
        array = (ctypes.c_void_p * len(devices))(*devices)
        backend.rpc_start_server(
            request.address.encode(), None, system.usable_cores(), len(devices), array
        )
    raise UserError(
        f"Devices cannot be lent at {request.address}: {log.reason}.",
        "Check the address, or choose another port.",
    )


def _give_freed_buffers_back() -> None:
    """glibc would keep a past client's buffers of up to 32 MiB for as long as this runs."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "mallopt"):
        library.mallopt(_MMAP_THRESHOLD, 512 * KIB)
