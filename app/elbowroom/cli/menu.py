"""`elbowroom menu`."""

import os
import sys
from pathlib import Path

import typer

from elbowroom.cli.output import show
from elbowroom.errors import UserError

app = typer.Typer(help='On Linux, the entry in the desktop\'s menu and in "Open with".')


@app.callback()
def _only_on_linux() -> None:
    if sys.platform != "linux":
        raise UserError("Menu entries are for Linux desktops.")


@app.command()
def add() -> None:
    """Put this program in the menu, and offer it for .gguf files."""
    from elbowroom import desktop_entry

    program = Path(os.environ.get(desktop_entry.LAUNCHER_VARIABLE) or sys.argv[0]).absolute()
    if not os.access(program, os.X_OK):
        raise UserError(f"{program} is not a program.", "Run this as `elbowroom menu add`.")
    desktop_entry.add(program)
    show(f"The menu now opens {program}.")


@app.command()
def remove() -> None:
    """Take the entry away. Later starts do not bring it back."""
    from elbowroom import desktop_entry

    desktop_entry.remove()
    show("Elbowroom is no longer in the menu.")
