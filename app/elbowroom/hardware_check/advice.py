"""What to do about what the check found."""

from elbowroom.buffers import CPU
from elbowroom.diagnostics.hardware_findings import DeviceTest, HardwareFault, Symptom
from elbowroom.hardware_check.results import (
    CheckResult,
    DeviceResult,
    DeviceStatus,
    FileState,
    ModelResult,
)

_SYSTEM_MEMORY = (
    "Turn off XMP, EXPO and any memory overclock in the firmware, or lower the memory's clock. "
    "If it still fails, run a memory tester such as Memtest86+, with one module at a time."
)
_GPU_MEMORY = "Return its memory clock to the maker's setting, or lower it, and check its cooling."
_CORES = "Undo any overclock or undervolt, or lower its clock. Check its cooling and power supply."
_BY_FAULT = {
    HardwareFault.TRANSFER: (
        "Reseat the card, take out any riser, or set its slot to a slower PCIe speed."
    ),
    HardwareFault.STORAGE: _GPU_MEMORY,
    HardwareFault.COMPUTE: _CORES,
}


def advise(result: CheckResult) -> list[str]:
    faulty = [device for device in result.devices if device.status is DeviceStatus.FAULTY]
    advice = [f"{device.device}: {line}" for device in faulty for line in _for_device(device)]
    if len(faulty) > 1 and faulty[0].device == CPU:
        advice.insert(0, "Start with the CPU: faulty system memory makes other devices fail too.")
    if result.model:
        has_gpu = any(device.device != CPU for device in result.devices)
        advice += _for_model(result.model, bool(faulty), has_gpu)
    if faulty:
        advice.append("Change one thing at a time, and check again. Until then, distrust replies.")
    elif result.status is DeviceStatus.PASSED:
        advice.append(
            "A rare fault, or one that needs heat, can pass a short check. If replies still go "
            "wrong, run a long one" + ("." if result.model else ", and check the model too.")
        )
    return advice


def _for_device(device: DeviceResult) -> list[str]:
    advice = [_for_remote(device) if device.remote else _for_local(device)]
    if not device.remote and {Symptom.REPEATED, Symptom.CRASHED} & device.symptoms.keys():
        also = "another build of the engine" if device.device == CPU else "another driver"
        advice.append(f"A crash, or an error that repeats, can also be a bug: try {also}.")
    failed = [trial for trial, tally in device.tests.items() if tally.failures]
    if failed == [DeviceTest.TOGETHER]:
        advice.append("It failed only when all devices were loaded, which points at power or heat.")
    return advice


def _for_local(device: DeviceResult) -> str:
    if device.device == CPU:
        return _CORES if device.fault is HardwareFault.COMPUTE else _SYSTEM_MEMORY
    # The bus is innocent of what goes wrong between a card's memory and its cores.
    if device.symptom is Symptom.FETCHED:
        return _GPU_MEMORY
    return _BY_FAULT[device.fault or HardwareFault.COMPUTE]


def _for_remote(device: DeviceResult) -> str:
    there = "Run `elbowroom check` on the machine that lends it."
    if device.symptoms.keys() == {Symptom.DISCONNECTED}:
        there = f"See whether `elbowroom share` still runs there. {there}"
    link = "the link is at fault: try another cable, port or tunnel"
    return f"{there} If that passes, {link}."


def _for_model(model: ModelResult, has_faulty_device: bool, has_gpu: bool) -> list[str]:
    advice = []
    if model.has_file(FileState.DAMAGED):
        advice.append("Unless you changed the file yourself, delete it and download it again.")
    if model.has_file(FileState.UNSTEADY):
        advice.append(f"Test the disk and its cable, then system memory. {_SYSTEM_MEMORY}")
    if advice or has_faulty_device:
        return advice
    if model.kernels_disagree:
        return ["Turn off Custom CPU kernels (`--no-kernels`) for this model, and report the bug."]
    if model.logits.failures:
        again = ", and again with 0 GPU layers to narrow it down" if has_gpu else ""
        return [
            "A file cannot change its answer, so the machine or a driver is at fault, although "
            f"the devices passed. Run a long check{again}."
        ]
    if model.failure:
        return [
            "No device was found faulty, so suspect the model or its settings: try an f16 cache, "
            f"{'0 GPU layers, ' if has_gpu else ''}or another file of it."
        ]
    return []
