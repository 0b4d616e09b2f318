"""The fastest settings that `tune` found, for each model on each machine."""

import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

from elbowroom.devices.machine import Machine
from elbowroom.devices.system import usable_cores
from elbowroom.models.library.identity import content_key, path_key
from elbowroom.paths import config_folder
from elbowroom.settings import LoadSettings
from elbowroom.storage import checking_values, read_versioned, write_versioned

_VERSION = 1


def read_tuned(model: Path, machine: Machine) -> LoadSettings:
    """Raises `UnreadableFile`."""
    path = _path(model, machine)
    if (stored := read_versioned(path, _VERSION)) is None:
        return LoadSettings()
    from elbowroom.validation import validated

    with checking_values(path):
        return LoadSettings.of(validated(stored))


def write_tuned(model: Path, machine: Machine, values: dict[str, Any]) -> None:
    write_versioned(_path(model, machine), _VERSION, values)


def _path(model: Path, machine: Machine) -> Path:
    """A result that was stored by size and time alone goes to the first file that asks."""
    hardware = platform.node(), usable_cores(), [gpu.name for gpu in machine.gpus]
    path, former = (
        config_folder() / "tuned" / f"{key(model, *hardware)}.json"
        for key in (content_key, path_key)
    )
    if os.access(path, os.F_OK) or not os.access(former, os.F_OK):
        return path
    with suppress(OSError):
        former.rename(path)
    return former if former.exists() else path  # the folder may be read-only
