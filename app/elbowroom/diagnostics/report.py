"""The one report of a failed engine, for the window and the command line."""

from dataclasses import dataclass
from pathlib import Path

from elbowroom.buffers import BufferKind
from elbowroom.errors import UserError
from elbowroom.plain_text import counted
from elbowroom.sizes import format_size


@dataclass(frozen=True)
class Outstanding:
    device: str
    kind: BufferKind
    count: int
    bytes: int


@dataclass(frozen=True)
class Report:
    """Holds no chat text."""

    cause: str
    advice: tuple[str, ...]
    stage: str
    device: str | None = None
    kind: BufferKind | None = None
    requested_bytes: int | None = None
    free_bytes: int | None = None
    outstanding: tuple[Outstanding, ...] = ()
    other_users: tuple[tuple[str, int], ...] = ()  # program and resident bytes
    setup: str = ""  # the model and its settings
    engine_lines: tuple[str, ...] = ()
    suspects_hardware: bool = False  # a faulty device would fail in this way
    is_remote_lost: bool = False
    is_engine_bug: bool = False  # it ended itself, and neither memory nor a device is to blame

    def details(self) -> list[tuple[str, str]]:
        """A label and a text for each fact that is known."""
        rows = [
            ("Stage", self.stage),
            ("Device", self.device),
            ("Buffer", self.kind and self.kind.label),
            ("Size", _size(self.requested_bytes)),
            ("Free", _size(self.free_bytes)),
            ("Allocated", "\n".join(map(_outstanding_line, self.outstanding))),
            ("Other programs", "\n".join(f"{n}: {format_size(b)}" for n, b in self.other_users)),
            ("Model", self.setup),
            ("Engine", "\n".join(self.engine_lines)),
        ]
        return [(label, str(text)) for label, text in rows if text]

    def text(self) -> str:
        """The whole report without the user's home path, so that it can be shared."""
        lines = [self.cause, ""]
        for label, text in self.details():
            lines.append(f"{label + ':':16}" + text.replace("\n", "\n" + " " * 16))
        lines += ["", "What to change:", *(f"- {advice}" for advice in self.advice)]
        return without_home("\n".join(lines))


class EngineFailure(UserError):
    """The engine process has ended and its memory is free. The next request starts another."""

    def __init__(self, report: Report) -> None:
        super().__init__(report.cause, " ".join(report.advice))
        self.report = report
        self.model: Path | None = None  # if it was lost between replies


def without_home(text: str) -> str:
    home = Path.home()
    return text if home == home.parent else text.replace(str(home), "~")


def _size(size: int | None) -> str:
    return "" if size is None else f"{format_size(size)} ({size:,} bytes)"


def _outstanding_line(item: Outstanding) -> str:
    amount = f"{counted(item.count, 'buffer')}, {format_size(item.bytes)}"
    return f"{item.device} {item.kind.label}: {amount}"
