"""The whole check, as both front ends run it."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from elbowroom.errors import Cancelled
from elbowroom.hardware_check.device_check import DeviceCheck
from elbowroom.hardware_check.model_check import ModelCheck
from elbowroom.hardware_check.results import CheckResult
from elbowroom.ipc.launch import driver_fault
from elbowroom.progress import Cancel, Progress, Throttle
from elbowroom.runtime import Runtime
from elbowroom.settings import LoadSettings

SECONDS = 19
_MODEL_SHARE = 0.3
_UPDATE_S = 0.09


def check_hardware(
    runtime: Runtime,
    model: Path | None,
    settings: LoadSettings,
    iterations: int | None,
    on_update: Callable[[Progress, CheckResult], None],
    cancel: Cancel,
) -> CheckResult:
    """No other model is loaded meanwhile, as it would hold memory and remotes.

    Cancelling keeps the findings.
    """
    started, throttle = time.monotonic(), Throttle(_UPDATE_S)
    devices_share = 1 - _MODEL_SHARE if model else 1

    def result() -> CheckResult:
        build, seconds = devices.build, time.monotonic() - started
        found = model_check.result if model_check else None
        return CheckResult(
            devices.results, found, build.version, build.note, seconds, driver_fault()
        )

    def update(before: float, share: float, progress: Progress) -> None:
        cancel.check()
        if throttle.allows(progress.label):
            on_update(replace(progress, done=before + share * progress.done), result())

    devices = DeviceCheck(settings, partial(update, 0, devices_share))
    on_model = partial(update, devices_share, _MODEL_SHARE)
    model_check = ModelCheck(runtime, model, on_model, cancel) if model else None
    try:
        with runtime.scheduler.exclusive(cancel):
            devices.run(iterations, SECONDS * devices_share)
            if model_check:
                model_check.run(settings, iterations, SECONDS * _MODEL_SHARE)
    except Cancelled:
        return replace(result(), cancelled=True)
    return result()
