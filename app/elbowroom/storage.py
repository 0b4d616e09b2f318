"""Small JSON files that carry a format version and are replaced in one step."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from elbowroom.errors import UserError


class UnreadableFile(UserError):
    """A stored file that is damaged or from a newer release. It is never written over."""


def read_versioned(path: Path, version: int) -> dict[str, Any] | None:
    """The file's fields without its version, or None if there is no such file."""
    left_alone = "It has been left as it is. Repair it, or move it away."
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise UnreadableFile(f"{path} cannot be read: {error}.", left_alone) from None
    found = content.pop("version", None) if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise UnreadableFile(f"{path} has no format version.", left_alone)
    if found > version:
        raise UnreadableFile(
            f"{path} comes from a newer Elbowroom (format {found}).", "Upgrade to open it."
        )
    return dict(content)


def write_versioned(path: Path, version: int, content: Mapping[str, object]) -> None:
    """Raises `UnreadableFile` rather than replace a file that cannot be read."""
    read_versioned(path, version)
    text = json.dumps({"version": version, **content}, indent=2, ensure_ascii=False) + "\n"
    write_atomically(path, text.encode(errors="backslashreplace"))


def write_atomically(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".part")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"{path} cannot be saved: {error.strerror}.") from None
