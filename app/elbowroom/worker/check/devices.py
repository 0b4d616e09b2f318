"""The devices that one checking worker holds, with their drivers, clocks and temperatures."""

import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from elbowroom.devices.machine import Gpu
from elbowroom.devices.numa_tiers import cpu_cache_bytes
from elbowroom.devices.sysfs import cpu_fact, text
from elbowroom.devices.system import total_memory, usable_cores
from elbowroom.diagnostics.evidence import Stage, Step
from elbowroom.diagnostics.hardware_findings import Facts
from elbowroom.errors import UserError
from elbowroom.ipc import process
from elbowroom.ipc.check_protocol import Attempt, Fill, Reach, Reached, ReadFacts
from elbowroom.ipc.protocol import CheckRequest
from elbowroom.llamacpp import gpus
from elbowroom.llamacpp.graphs.tensors import DeviceBackend
from elbowroom.worker.check.device_memory import DeviceBench, working_bytes
from elbowroom.worker.memory.overhead import DRIVER_BYTES

_Found = Iterator[tuple[str, str]]
_SYSFS = Path("/sys")
_CPU_SENSORS = ("coretemp", "k10temp", "cpu_thermal")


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


def read_facts(device: Gpu, bus_id: str) -> Facts:
    """The engine's protocol carries none of them for a remote."""
    if device.remote:
        return ()
    if device.backend == "cpu":
        return tuple(_cpu())
    if device.backend == "metal":
        return (("Driver", f"macOS {platform.mac_ver()[0]}"),)
    found = {}
    if device.backend == "vulkan":
        from elbowroom.llamacpp.gpus import vulkan_driver

        found["Vulkan driver"] = vulkan_driver(device.name)
    if bus_id:
        found |= {"Slot": bus_id} | dict(of_pci_device(_SYSFS, bus_id)) | dict(_nvidia(bus_id))
    return tuple((label, value) for label, value in found.items() if value)


def of_pci_device(sysfs: Path, bus_id: str) -> _Found:
    folder = sysfs / "bus/pci/devices" / bus_id.lower()
    if (driver := folder / "driver").exists():
        version = text(driver / "module/version") or f"of Linux {platform.release()}"
        yield "Driver", f"{driver.resolve().name} {version}"
    for label, name, scale, unit in (
        ("Core clock", "freq1_input", 10**6, "MHz"),
        ("Memory clock", "freq2_input", 10**6, "MHz"),
        ("Temperature", "temp1_input", 1000, "°C"),
    ):
        for value in filter(str.isdigit, map(text, folder.glob(f"hwmon/*/{name}"))):
            yield label, f"{int(value) // scale} {unit}"


def _cpu() -> _Found:
    # psutil has no clocks or sensors on some systems, and fails in several ways on others.
    with suppress(Exception):
        if (clock := psutil.cpu_freq()) and clock.current:
            yield "Core clock", _clock(clock.current, clock.max)
    with suppress(Exception):
        sensors = psutil.sensors_temperatures()
        hottest = max(one.current for name in _CPU_SENSORS for one in sensors.get(name, ()))
        yield "Temperature", f"{hottest:.0f} °C"
    if microcode := cpu_fact("microcode"):
        yield "Microcode", microcode


def _nvidia(bus_id: str) -> _Found:
    import pynvml as nvml

    def clock(kind: int) -> str:
        now = nvml.nvmlDeviceGetClockInfo(handle, kind)
        return _clock(now, nvml.nvmlDeviceGetMaxClockInfo(handle, kind))

    def errors(kind: int) -> str:
        return str(nvml.nvmlDeviceGetTotalEccErrors(handle, kind, nvml.NVML_VOLATILE_ECC))

    readings: dict[str, Callable[[], str]] = {
        "Driver": lambda: f"NVIDIA {nvml.nvmlSystemGetDriverVersion()}",
        "Core clock": lambda: clock(nvml.NVML_CLOCK_SM),
        "Memory clock": lambda: clock(nvml.NVML_CLOCK_MEM),
        "Temperature": lambda: f"{nvml.nvmlDeviceGetTemperature(handle, 0)} °C",
        "Corrected ECC errors": lambda: errors(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        "Uncorrected ECC errors": lambda: errors(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
    }
    with suppress(nvml.NVMLError):
        nvml.nvmlInit()
        handle = nvml.nvmlDeviceGetHandleByPciBusId(bus_id)
        for label, reading in readings.items():
            with suppress(nvml.NVMLError):
                yield label, reading()


def _clock(now: float, most: float) -> str:
    return f"{now:.0f} MHz" + (f" (at most {most:.0f})" if most else "")
