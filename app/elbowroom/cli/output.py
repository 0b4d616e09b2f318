"""Results go to standard output; progress and notes to standard error."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from elbowroom.progress import OnProgress, Progress
from elbowroom.sizes import format_size

# A model or its file could otherwise drive the terminal.
_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BAR_WIDTH = 24
_WIPE_LINE = "\r\x1b[K"


def show(text: str, end: str = "\n") -> None:
    _write(sys.stdout, text + end)


def show_json(value: object, indent: int | None = 2) -> None:
    show(json.dumps(value, indent=indent))


def note(text: str, end: str = "\n") -> None:
    _write(sys.stderr, text + end)


@contextmanager
def progress_display() -> Iterator[OnProgress]:
    """One line that redraws itself on a terminal. A log gets each label once."""
    shown = ""

    def on_progress(progress: Progress) -> None:
        nonlocal shown
        is_terminal = sys.stderr.isatty()
        line = _progress_line(progress) if is_terminal else progress.label
        if line != shown and is_terminal:
            print(_WIPE_LINE + _CONTROL_CODES.sub("", line), end="", file=sys.stderr, flush=True)
        elif line != shown:
            note(line)
        shown = line

    try:
        yield on_progress
    finally:
        if shown and sys.stderr.isatty():
            print(_WIPE_LINE, end="", file=sys.stderr, flush=True)


def _progress_line(progress: Progress) -> str:
    label = progress.label[:32]
    if not progress.total:
        return f"{label}…"
    bar = ("━" * round(progress.fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, "·")
    whole = f" of {format_size(progress.total)}" if progress.unit == "bytes" else ""
    return f"{label} {bar} {progress.fraction:.0%}{whole}"


def _write(stream: TextIO, text: str) -> None:
    stream.write(_CONTROL_CODES.sub("", text) if stream.isatty() else text)
    stream.flush()
