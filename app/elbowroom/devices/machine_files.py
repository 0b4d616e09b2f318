"""Machine files: what `devices --json` writes and `plan --machine` reads."""

import json
from dataclasses import asdict, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from elbowroom.devices.machine import Gpu, Machine
from elbowroom.errors import BadValue
from elbowroom.paths import resources_folder
from elbowroom.sizes import MIB

_MOST_GPUS = 15  # the engine schedules 16 back ends, and one is the processor


def machine_json(machine: Machine) -> dict[str, Any]:
    return asdict(machine)


def built_in_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((resources_folder() / "machines").glob("*.json"))}


def built_in_machines() -> list[Machine]:
    return [read_machine(path) for path in built_in_files().values()]


def read_machine(path: Path) -> Machine:
    from pydantic import TypeAdapter, ValidationError

    example = "`elbowroom devices --json` writes one."
    try:
        with path.open("rb") as file:
            content = file.read(MIB + 1)
        if len(content) > MIB:
            raise BadValue(f"{path} is over 1 MiB, too large for a machine file.", example)
        fields = json.loads(content)
        machine = TypeAdapter(Machine).validate_python(fields)
    except OSError as error:
        raise BadValue(f"The machine file {path} cannot be read: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "the top level"
        raise BadValue(f"{path}, at {field}: {first['msg']}.", example) from None
    except (ValueError, RecursionError) as error:
        raise BadValue(f"{path} is not JSON: {error}.", example) from None
    for record, kind in ((fields, Machine), *((gpu, Gpu) for gpu in fields.get("gpus", ()))):
        _check_spelling(record, list(kind.__annotations__), path)
    _check_amounts(machine, path)
    gpus = (replace(gpu, backend=gpu.backend.strip().lower()) for gpu in machine.gpus)
    return replace(machine, gpus=tuple(gpus))


def _check_spelling(record: dict[str, Any], known: list[str], path: Path) -> None:
    """Unknown fields may come from a later release, but a slip would drop a limit in silence."""
    missing = [name for name in known if name not in record]
    for name in record.keys() - known:
        if meant := get_close_matches(name.lower(), missing, n=1, cutoff=0.85):
            raise BadValue(f"{path} has a field {name!r}.", f"Did you mean {meant[0]!r}?")


def _check_amounts(machine: Machine, path: Path) -> None:
    if len(machine.gpus) > _MOST_GPUS:
        raise BadValue(f"{path} has more than {_MOST_GPUS} GPUs, the most that the engine can use.")
    amounts = [("available_bytes", machine.available_bytes, 0, machine.memory_bytes)]
    for index, gpu in enumerate(machine.gpus):
        amounts.append((f"gpus.{index}.free_bytes", gpu.free_bytes, 0, gpu.total_bytes))
        if gpu.max_buffer_bytes is not None:
            amounts.append((f"gpus.{index}.max_buffer_bytes", gpu.max_buffer_bytes, 1, 2**64 - 1))
    for field, amount, least, most in amounts:
        if not least <= amount <= most:
            raise BadValue(f"{path}, at {field}: {amount:,} is not from {least} to {most:,}.")
