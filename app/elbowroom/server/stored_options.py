"""The window's server settings, in a file that only this user can read, since it holds the key."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from elbowroom.errors import BadValue
from elbowroom.paths import config_folder
from elbowroom.server.options import ServerOptions
from elbowroom.storage import checking_values, read_versioned, write_versioned

_VERSION = 1


@dataclass(frozen=True)
class StoredServer:
    is_on: bool = False
    options: ServerOptions = field(default_factory=ServerOptions)


def stored_path() -> Path:
    return config_folder() / "server.json"


def read_stored() -> StoredServer:
    """Raises `UnreadableFile`."""
    content, usual = read_versioned(stored_path(), _VERSION) or {}, _content(StoredServer())
    values = {name: content.get(name, default) for name, default in usual.items()}
    with checking_values(stored_path()):
        for name, value in values.items():
            if not _is_like(value, usual[name]):
                raise BadValue(f"{name} holds the wrong kind of value.")
        return StoredServer(values.pop("on"), ServerOptions.typed(**values))


def write_stored(stored: StoredServer) -> None:
    """Raises `UnreadableFile` rather than replace a file that cannot be used."""
    read_stored()
    write_versioned(stored_path(), _VERSION, _content(stored))


def _content(stored: StoredServer) -> dict[str, Any]:
    return {"on": stored.is_on, **asdict(stored.options)}


def _is_like(value: object, default: object) -> bool:
    if isinstance(default, tuple):
        return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    return type(value) is type(default) or (type(value), type(default)) == (int, float)
