"""Elbowroom in a Linux desktop's menu, and in "Open with" for model files."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import platformdirs

from elbowroom.errors import UserError
from elbowroom.paths import data_folder, resources_folder
from elbowroom.storage import write_atomically

# The file that the user started, which in a bundle is not the program that runs.
LAUNCHER_VARIABLE = "ELBOWROOM_LAUNCHER"
_ENTRY = "applications/elbowroom.desktop"
_COPIES = {
    "icons/hicolor/scalable/apps/elbowroom.svg": "icon.svg",
    "mime/packages/elbowroom.xml": "gguf-type.xml",
}
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t"})


def add(program: Path) -> None:
    try:
        entry = entry_text(program).encode()
    except UnicodeEncodeError:
        raise UserError(
            f"A menu entry cannot name {program}, whose path is not UTF-8.", "Move the program."
        ) from None
    shared = platformdirs.user_data_path()
    for place, name in _COPIES.items():
        write_atomically(shared / place, (resources_folder() / name).read_bytes())
    write_atomically(shared / _ENTRY, entry)
    _tell_the_desktop(shared)


def remove() -> None:
    shared = platformdirs.user_data_path()
    for place in (_ENTRY, *_COPIES):
        (shared / place).unlink(missing_ok=True)
    _tell_the_desktop(shared)


def follow(program: Path) -> None:
    """Add the entry at the first start, and keep it on a file that was moved or replaced.

    One that the user has removed stays so.
    """
    entry = platformdirs.user_data_path() / _ENTRY
    with suppress(OSError, UserError):  # the window works without
        if entry.exists():
            is_due = _try_line(program) not in entry.read_text("utf-8", "replace").split("\n")
        else:
            is_due = not _choice_mark().exists()
        if is_due:
            add(program)


def entry_text(program: Path) -> str:
    # Escaped twice: as an argument, and then as a desktop entry's string.
    argument = re.sub(r'["`$\\]', r"\\\g<0>", str(program)).replace("%", "%%")
    lines = {
        "TryExec=elbowroom": _try_line(program),
        "Exec=elbowroom %f": f'Exec="{argument.translate(_ESCAPES)}" %f',
    }
    template = (resources_folder() / "elbowroom.desktop").read_text("utf-8")
    return "".join(f"{lines.get(line, line)}\n" for line in template.splitlines())


def _try_line(program: Path) -> str:
    """Desktops hide the entry once this file is gone."""
    return f"TryExec={str(program).translate(_ESCAPES)}"


def _choice_mark() -> Path:
    return data_folder() / "menu-entry-made"


def _tell_the_desktop(shared: Path) -> None:
    write_atomically(_choice_mark(), b"")
    with suppress(OSError):
        os.utime(shared / "icons" / "hicolor")  # outdates the cache of icons
    indexes = {"update-mime-database": "mime", "update-desktop-database": "applications"}
    for tool, folder in indexes.items():
        with suppress(OSError):  # a desktop without the tool reads the folder itself
            subprocess.run([tool, shared / folder], stdin=subprocess.DEVNULL, capture_output=True)
