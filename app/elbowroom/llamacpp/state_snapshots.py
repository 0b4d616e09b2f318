"""Copies of a context's state, in memory and at the end of a state file."""

import ctypes
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from elbowroom.llamacpp.bindings import llama

WHOLE = 0
# The part that cannot be cut back: recurrent, or a sliding window's.
PARTIAL: int = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
_EVERY_SEQUENCE = -1
_ENDING = struct.Struct("<QQQQ")


class Ending(NamedTuple):
    """The last bytes of a state file. The checkpoint comes just before them."""

    checkpoint_length: int
    checkpoint_bytes: int
    repeatable: int  # leading tokens that were read in fixed batches
    rounding: int  # stands for the settings that they were read with


@dataclass(frozen=True)
class Snapshot:
    part: int
    length: int  # in tokens
    state: Any

    @classmethod
    def take(cls, context: int, part: int, length: int) -> Self | None:
        size = llama.llama_state_seq_get_size_ext(context, 0, part)
        state = (ctypes.c_uint8 * size)()
        copied = llama.llama_state_seq_get_data_ext(context, state, size, 0, part)
        return cls(part, length, state) if copied else None

    def put_back(self, context: int, sequence: int = 0) -> bool:
        state, part = self.state, self.part
        return bool(llama.llama_state_seq_set_data_ext(context, state, len(state), sequence, part))

    def put_back_from_first_cell(self, context: int) -> bool:
        """Only restoring every sequence makes the engine forget where it last wrote."""
        return self.put_back(context, _EVERY_SEQUENCE) and self.put_back(context)


def append_ending(path: Path, checkpoint: Snapshot | None, repeatable: int, rounding: int) -> None:
    """The engine's reader stops before it."""
    length, state = (checkpoint.length, checkpoint.state) if checkpoint else (0, b"")
    with path.open("ab") as file:
        file.write(state)
        file.write(_ENDING.pack(length, len(state), repeatable, rounding))


def read_ending(path: Path) -> Ending:
    with path.open("rb") as file:
        file.seek(-_ENDING.size, os.SEEK_END)
        return Ending(*_ENDING.unpack(file.read()))


def read_checkpoint(path: Path) -> Snapshot | None:
    """Only from a file that has passed its checksum."""
    length, size, *_ = read_ending(path)
    with path.open("rb") as file:
        file.seek(-_ENDING.size - size, os.SEEK_END)
        file.readinto(state := (ctypes.c_uint8 * size)())
    return Snapshot(PARTIAL, length, state) if size else None
