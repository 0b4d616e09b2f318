"""The commands of a set-up: progress goes to standard error, and their output to a log."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

# Ninja counts its steps as "[12/340]"; Make gives "[ 45%]".
_COUNT = re.compile(r"\s*\[\s*(?P<done>\d+)(?:/(?P<total>\d{3,})|%)\]")
_ERROR = re.compile(r"\b(error|fatal)(:| at | [A-Z]+\d+:)", re.IGNORECASE)
_LINES_SHOWN = 8


class SetupError(Exception):
    """The text says what failed and what to do."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def step(
    label: str,
    command: Sequence[str | Path],
    log: Path,
    variables: Mapping[str, str] | None = None,
) -> None:
    """Leaves standard input and output alone: they are the app's."""
    say(f"{label}...")
    shown = 0
    with (
        log.open("w", encoding="utf-8", buffering=1) as file,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=log.parent,  # the current folder may hold anything, a `pip.py` included
            env={**os.environ, "PYTHONPATH": "", "PYTHONUNBUFFERED": "1", **(variables or {})},
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        for line in process.stdout or ():
            file.write(line)
            if count := _COUNT.match(line):
                shown = _show(100 * int(count["done"]) // int(count["total"] or 100), shown)
    if shown and sys.stderr.isatty():
        say("")
    if process.returncode:
        raise SetupError("\n".join([f"{label} failed:", *_cause(log), f"The whole log is {log}"]))


def _cause(log: Path) -> list[str]:
    """From the first error on, since a failed build ends with pages of pip's own remarks."""
    lines = [line for line in log.read_text(encoding="utf-8").splitlines() if line.strip()]
    errors = (number for number, line in enumerate(lines) if _ERROR.search(line))
    return [f"    {line[:200]}" for line in lines[next(errors, -_LINES_SHOWN) :][:_LINES_SHOWN]]


def _show(percent: int, shown: int) -> int:
    if percent <= shown:
        return shown
    if sys.stderr.isatty():
        print(f"\r  [{'#' * (percent // 3):<33}] {percent}%", end="", file=sys.stderr, flush=True)
    elif percent // 10 > shown // 10:
        say(f"  {percent}%")
    return percent


@contextmanager
def one_at_a_time(folder: Path) -> Iterator[None]:
    """SQLite's is the standard library's one lock that is portable and ends with its process."""
    with closing(sqlite3.connect(folder / "lock", timeout=0.2)) as lock:
        if not _acquired(lock):
            say("Waiting for another set-up to finish...")
            while not _acquired(lock):
                pass
        yield


def _acquired(lock: sqlite3.Connection) -> bool:
    try:
        lock.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
