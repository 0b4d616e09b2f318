"""A llama.cpp context with one sequence: decode, read logits, and trim or copy its KV cache."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from elbowroom.diagnostics.error_patterns import NOT_NUMBERS
from elbowroom.llamacpp.bindings import function, llama
from elbowroom.llamacpp.log import EngineFault
from elbowroom.llamacpp.state_file import Snapshot

Logits = ctypes.Array[ctypes.c_float]

MOST_OUTPUTS = 16  # a draft and the token before it; longer ones gain nothing more
_EVERY_OUTPUT = (ctypes.c_int8 * MOST_OUTPUTS)(*[1] * MOST_OUTPUTS)
_EVERY_SEQUENCE = -1
_ABORTED = 2
all_finite = function(
    "ggml_validate_row_data", ctypes.c_bool, ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t
)


class Context:
    def __init__(self, handle: int, vocabulary_size: int) -> None:
        self._as_parameter_ = handle  # what ctypes passes in its place
        self._row = ctypes.c_float * vocabulary_size

    def close(self) -> None:
        llama.llama_free(self)

    def decode(self, tokens: list[int], every_output: bool) -> bool:
        """False if it was aborted. A GPU may still be at work afterwards: see `synchronize`."""
        array = (llama.llama_token * len(tokens))(*tokens)
        batch = llama.llama_batch_get_one(array, len(tokens))
        if every_output:
            batch.logits = _EVERY_OUTPUT
        return self.run(batch)

    def run(self, batch: object) -> bool:
        if (status := llama.llama_decode(self, batch)) not in (0, _ABORTED):
            raise EngineFault(f"decoding failed with status {status}")
        return not status

    def synchronize(self) -> None:
        llama.llama_synchronize(self)

    @contextmanager
    def aborting_when(self, should_abort: Callable[[], bool]) -> Iterator[None]:
        """Python is asked at every node of the graph, which only prefill can afford."""
        callback = llama.ggml_abort_callback(lambda _: should_abort())
        llama.llama_set_abort_callback(self, callback, None)
        try:
            yield
        finally:
            llama.llama_set_abort_callback(self, llama.ggml_abort_callback(), None)

    def logits(self, index: int) -> Logits:
        """The engine's own row, which the sampler reads: a change to it takes effect."""
        first = llama.llama_get_logits_ith(self, index)
        if not (first and all_finite(llama.GGML_TYPE_F32, first, ctypes.sizeof(self._row))):
            raise EngineFault(NOT_NUMBERS)
        return self._row.from_address(ctypes.addressof(first.contents))

    def oldest_position(self) -> int:
        return int(llama.llama_memory_seq_pos_min(llama.llama_get_memory(self), 0))

    def remove_from(self, position: int) -> bool:
        return bool(llama.llama_memory_seq_rm(llama.llama_get_memory(self), 0, position, -1))

    def clear(self) -> None:
        llama.llama_memory_clear(llama.llama_get_memory(self), False)

    def state_bytes(self) -> int:
        return int(llama.llama_state_seq_get_size(self, 0))

    def save(self, path: Path, tokens: list[int]) -> bool:
        array = (llama.llama_token * len(tokens))(*tokens)
        return bool(llama.llama_state_seq_save_file(self, os.fsencode(path), 0, array, len(array)))

    def load(self, path: Path, length: int) -> list[int] | None:
        """Gives the file's tokens, of which there must be `length`."""
        array, name = (llama.llama_token * length)(), os.fsencode(path)
        size = llama.llama_state_seq_load_file(self, name, 0, array, length, ctypes.c_size_t())
        return list(array) if size else None

    def snapshot(self, part: int, length: int) -> Snapshot | None:
        size = llama.llama_state_seq_get_size_ext(self, 0, part)
        state = (ctypes.c_uint8 * size)()
        copied = llama.llama_state_seq_get_data_ext(self, state, size, 0, part)
        return Snapshot(part, length, state) if copied else None

    def restore(self, snapshot: Snapshot, from_first_cell: bool = False) -> bool:
        """Only restoring every sequence makes the engine forget where it last wrote."""
        part, _, state = snapshot
        return all(
            llama.llama_state_seq_set_data_ext(self, state, len(state), sequence, part)
            for sequence in ((_EVERY_SEQUENCE, 0) if from_first_cell else (0,))
        )
