"""Open the devices that a hardware check tests, and carry out its requests on them."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from elbowroom.devices.machine import Gpu
from elbowroom.devices.system import total_memory, usable_cores
from elbowroom.devices.tiers import cpu_cache_bytes
from elbowroom.diagnostics.evidence import Stage, Step
from elbowroom.errors import UserError
from elbowroom.ipc import process
from elbowroom.ipc.check_protocol import Attempt, Fill, Reach, Reached, ReadFacts
from elbowroom.ipc.protocol import CheckRequest
from elbowroom.llamacpp import gpus
from elbowroom.llamacpp.graphs.tensors import DeviceBackend
from elbowroom.worker.check.device_memory import DeviceBench, working_bytes
from elbowroom.worker.check.driver_facts import read_facts
from elbowroom.worker.memory.overhead import DRIVER_BYTES


class TestedDevices:
    def __init__(self, request: CheckRequest[Any], send: Callable[[object], None]) -> None:
        assert isinstance(request, Reach)
        self._send = send
        self._for_life = ExitStack()
        self._benches: dict[int, DeviceBench] = {}
        remotes = (request.remote,) if request.remote else ()
        self._stage = Stage(Step.TESTING, request.patience_s, remotes)
        send(self._stage)
        self._handles, self._found = self._reach(request)
        send(self._stage)
        threads = request.threads or usable_cores()
        self._backends = [DeviceBackend(handle, threads) for handle in self._handles]
        self._bus_ids = ["" if remotes else gpus.bus_id(h) for h in self._handles]
        np.seterr(all="ignore")  # a faulty device returns any bits

    def handle(self, request: CheckRequest[Any]) -> object:
        self._send(self._stage)
        match request:
            case Reach():
                return tuple(map(_reached, self._found, self._bus_ids))
            case ReadFacts(position):
                return read_facts(self._found[position], self._bus_ids[position])
            case Fill(position, size, seconds):
                bench = DeviceBench(self._backends[position], self._found[position], size)
                self._benches[position] = bench
                for filled in bench.fill(seconds):
                    self._send(filled)
                return bench.weight_bytes
            case Attempt(position, trials):
                for run in filter(None, map(self._benches[position].run, trials)):
                    self._send(run)
                return None
        raise TypeError(f"{type(request).__name__} was not expected")

    def _reach(self, request: Reach) -> tuple[tuple[int, ...], tuple[Gpu, ...]]:
        if remote := request.remote:
            # Held throughout: a remote serves one client, and another could take it in a gap.
            self._for_life.enter_context(gpus.connected((remote,), self._send))
            return gpus.remote_devices(remote), gpus.remote_gpus(remote, self._send)
        if request.gpu is not None:
            if request.gpu >= len(gpus.local_devices()):
                raise UserError("Its driver listed it at first, and then no longer did.")
            return (gpus.local_devices()[request.gpu],), (gpus.local_gpus()[request.gpu],)
        handle = gpus.cpu_device()
        name = gpus.description(handle).strip()
        return (handle,), (Gpu(name, total_memory(), process.free_bytes(), "cpu", unified=True),)


def _reached(device: Gpu, bus_id: str) -> Reached:
    facts = read_facts(device, bus_id)
    held = process.resident_bytes() + working_bytes(device) + DRIVER_BYTES.get(device.backend, 0)
    return Reached(device, facts, held, cpu_cache_bytes() if device.backend == "cpu" else 0)
