"""The user's messages: from an argument, a pipe or the terminal."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from elbowroom.cli.output import note
from elbowroom.errors import BadValue, PromptTooLong, UserError
from elbowroom.plain_text import storable
from elbowroom.sizes import MIB
from elbowroom.user_files import decode

_LONGEST_INPUT = 64 * MIB
_SOURCE = "Standard input"
_LINE_ENDS = (b"\n", b"\n\0", b"\n\0\0\0")  # the last two in little-endian UTF-16 and UTF-32
_RAW_BYTE = re.compile("[\udc80-\udcff]")  # how Python passes on what an argument holds undecoded


def read_prompt(argument: str) -> str:
    """`-` stands for all of standard input."""
    prompt = argument
    if argument == "-":
        content = sys.stdin.buffer.read(_LONGEST_INPUT + 1)
        _check_length(len(content))
        prompt = _noted(content, _SOURCE).replace("\r\n", "\n").rstrip("\n")
    elif _RAW_BYTE.search(argument):
        prompt = _noted(argument.encode(errors="surrogateescape"), "The prompt")
    if not prompt.strip():
        raise BadValue("The prompt is empty.")
    return storable(prompt)


def read_lines() -> Iterator[str]:
    """Each line of standard input that is not blank, as soon as it has arrived."""
    return filter(None, map(str.strip, _typed_lines() if sys.stdin.isatty() else _piped_lines()))


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` line editing)
    # This way, `input` gives back the very bytes that the terminal sent.
    cast(io.TextIOWrapper, sys.stdin).reconfigure(encoding="utf-8", errors="surrogateescape")
    note("Ctrl+C stops a reply. Ctrl+D ends the chat.")
    with suppress(EOFError):
        while True:
            line = input("> " if sys.stdout.isatty() else "")
            try:
                yield _noted(line.encode(errors="surrogateescape"), "That line")
            except UserError as error:
                note(str(error))


def _piped_lines() -> Iterator[str]:
    """The writer may wait for each reply, so the end of the input is not waited for.

    Later lines are decoded behind the first ones, which hold the byte-order mark.
    """
    stream = cast(io.BufferedReader, sys.stdin.buffer)
    first, first_lines, waiting, noted = b"", 0, bytearray(), ""
    while (chunk := stream.read1(MIB)) or waiting:
        waiting += chunk
        _check_length(len(waiting))
        if chunk and not waiting.endswith(_LINE_ENDS):
            continue
        decoded = decode(first + waiting, _SOURCE)
        if chunk and not decoded.text.endswith("\n"):
            continue
        if decoded.encoding not in ("", noted):
            note(decoded.note(_SOURCE))
            noted = decoded.encoding
        lines = re.split("\r\n?|\n", decoded.text)
        yield from lines[first_lines:]
        if not first:
            first, first_lines = bytes(waiting), len(lines) - 1
        waiting.clear()


def _noted(content: bytes, source: str) -> str:
    decoded = decode(content, source)
    if decoded.encoding:
        note(decoded.note(source))
    return decoded.text


def _check_length(size: int) -> None:
    if size > _LONGEST_INPUT:
        raise PromptTooLong("Standard input is over 64 MiB, more than any context holds.")
