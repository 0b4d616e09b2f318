"""A device's driver, clocks and temperature, where the system tells them."""

import platform
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from elbowroom.devices.machine import Gpu
from elbowroom.devices.sysfs import cpu_fact, text
from elbowroom.diagnostics.hardware_findings import Facts

_Found = Iterator[tuple[str, str]]
_SYSFS = Path("/sys")
_CPU_SENSORS = ("coretemp", "k10temp", "cpu_thermal")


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
        from elbowroom.llamacpp.vulkan_driver import vulkan_driver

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
