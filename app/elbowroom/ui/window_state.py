"""What comes back at the next start."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from elbowroom.errors import BadValue
from elbowroom.paths import config_folder
from elbowroom.storage import checking_values, locked_briefly, read_versioned, write_versioned
from elbowroom.ui.style.theme import Mode
from elbowroom.validation import validated

_VERSION = 1


@dataclass(frozen=True)
class WindowState:
    model: str = ""
    values: dict[str, Any] = field(default_factory=dict)  # those that are not the defaults
    preset: str = ""
    chat: int = 0  # 0 is a new chat
    appearance: Mode = "system"
    geometry: str = ""  # Qt's own encoding, in hexadecimal
    sidebar_width: int = 232
    sidebar_shown: bool = True
    inspector_width: int = 384
    inspector_shown: bool = True


def remembered_path() -> Path:
    return config_folder() / "window.json"


def read_remembered() -> WindowState:
    """Raises `UnreadableFile`."""
    path = remembered_path()
    stored = read_versioned(path, _VERSION) or {}
    types = get_type_hints(WindowState)
    known = {name: value for name, value in stored.items() if name in types}
    with checking_values(path):
        for name, value in known.items():
            if not _is_a(value, types[name]):
                raise BadValue(f"{name} cannot be {repr(value)[:80]}.")
        known["values"] = validated(known.get("values", {}))
        return WindowState(**known)


def write_remembered(now: WindowState, before: WindowState) -> None:
    """Store only what has changed since `before`: another window may have changed the rest.

    Raises `UnreadableFile` rather than replace a file that cannot be used.
    """
    path = remembered_path()
    with locked_briefly(path):
        stored = read_remembered() if os.path.exists(path) else before  # noqa: PTH110
        content = _merged(asdict(stored), asdict(before), asdict(now))
        content["values"] = _merged(stored.values, before.values, now.values)
        write_versioned(path, _VERSION, content)


def _merged(stored: dict[str, Any], before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    changed = {name for name in before | now if before.get(name, ...) != now.get(name, ...)}
    kept = {name: value for name, value in stored.items() if name not in changed}
    return kept | {name: value for name, value in now.items() if name in changed}


def _is_a(value: object, kind: Any) -> bool:
    if kind == Mode:
        return value in get_args(Mode)
    if kind is int:
        return isinstance(value, int) and 0 <= value < 2**31
    return isinstance(value, get_origin(kind) or kind)
