"""Plan each GGUF with every KV cache type: `./run bench cache_types FOLDER...`."""

import sys
from collections import Counter
from itertools import product
from pathlib import Path

from elbowroom.devices.machine_files import built_in_files, read_machine
from elbowroom.errors import Unsupported, UserError
from elbowroom.runtime import Runtime
from elbowroom.settings import SETTINGS, LoadSettings, ModelSpec
from elbowroom.sizes import MIB

PLANNED, NAMED = "planned", "refused by name"


def outcome(runtime, path, settings, machine):
    try:
        runtime.planner.plan(ModelSpec(path, settings), machine)
    except UserError as error:
        is_named = isinstance(error, Unsupported) and error.advice.startswith("Set it to")
        has_crashed = "it crashes" in error.cause
        if has_crashed or not is_named:
            print(f"{path.name}, {settings.kv_type}, flash {settings.flash_attention}: {error}")
        return f"{NAMED}{' after a crash' if has_crashed else ''}" if is_named else "FAILED"
    return PLANNED


def main():
    paths = [path for folder in sys.argv[1:] for path in sorted(Path(folder).glob("*.gguf"))]
    machines = {"here": None, "rtx-4060-8gb": read_machine(built_in_files()["rtx-4060-8gb"])}
    cases = {
        f"{kv_type}, flash attention {'on' if flash else 'off'}": LoadSettings(
            context=1024, kv_type=kv_type, flash_attention=flash
        )
        for kv_type, flash in product(SETTINGS["kv_type"].choices, (True, False))
    }
    cases["automatic, with no memory"] = LoadSettings(memory_limit=MIB)  # tries every cache type
    counts = {key: Counter() for key in product(machines, cases)}
    for path in paths:
        with Runtime() as runtime:
            for (machine, case), count in counts.items():
                count[outcome(runtime, path, cases[case], machines[machine])] += 1
    for (machine, case), count in counts.items():
        print(f"{machine}, {case}: {dict(count)}")
    print(f"Failed: {sum(count['FAILED'] for count in counts.values())} (target: 0)")


if __name__ == "__main__":
    main()
