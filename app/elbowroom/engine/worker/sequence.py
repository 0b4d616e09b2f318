"""The tokens that the model has read, in a cache that grows with them and can go back."""

import ctypes
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from elbowroom.diagnostics.evidence import Step
from elbowroom.diagnostics.signatures import NOT_NUMBERS
from elbowroom.engine.worker import process
from elbowroom.engine.worker.bindings import llama
from elbowroom.engine.worker.log import EngineFault
from elbowroom.engine.worker.model import Model
from elbowroom.engine.worker.overhead import needs_checkpoints
from elbowroom.engine.worker.status import Status
from elbowroom.errors import Cancelled
from elbowroom.planning.footprint import Layout
from elbowroom.progress import Cancel

_FIRST_CAPACITY = 1024
# The next prompt often rewrites the opening of the last reply, so a checkpoint lies before it.
_CHECKPOINT_MARGIN = 16
_ABORTED = 2
_PARTIAL = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


@dataclass(frozen=True)
class _Checkpoint:
    """The part of the state that cannot be cut back: recurrent, or a sliding window's."""

    length: int
    state: Any


class Sequence:
    def __init__(self, model: Model, layout: Layout, grow: bool, status: Status) -> None:
        self.tokens: list[int] = []
        self._model, self._layout, self._status = model, layout, status
        self._checkpoint: _Checkpoint | None = None
        # A recurrent state has one size, however long the chat.
        grow = grow and not llama.llama_model_is_recurrent(model.handle)
        first = max(_FIRST_CAPACITY, layout.batch_size)
        self._open(min(first, layout.context) if grow else layout.context)

    def warm_up(self) -> float:
        """Meet a device that cannot compute now, not in a reply. Returns a token's seconds."""
        started = time.perf_counter()
        self._decode([0])
        llama.llama_synchronize(self.context)
        self._clear()
        return time.perf_counter() - started

    def rewind_for(self, prompt: list[int]) -> int:
        """Keep what the prompt starts with, short of its last token. Returns how many stay."""
        pairs = enumerate(zip(self.tokens, prompt[:-1], strict=False))
        shared = min(len(self.tokens), len(prompt) - 1)
        keep = next((index for index, (old, new) in pairs if old != new), shared)
        if keep < len(self.tokens) and not self._cut(keep):
            self._fall_back(keep)
        if self._checkpoint and self._checkpoint.length > len(self.tokens):
            self._checkpoint = None
        return len(self.tokens)

    def read(self, prompt: list[int], on_progress: Callable[[int], None], cancel: Cancel) -> None:
        """Read the rest of a prompt that starts with the present tokens."""
        self._make_room(len(prompt))
        model, batch = self._model, self._layout.batch_size
        # Only while reading: Python is asked at every node, which a reply's tokens cannot afford.
        should_abort = llama.ggml_abort_callback(lambda _: cancel.is_set())
        llama.llama_set_abort_callback(self.context, should_abort, None)
        try:
            mark, batch_s = 0, None
            if needs_checkpoints(model.window, model.is_recurrent, self._layout.context):
                mark = len(prompt) - _CHECKPOINT_MARGIN
            while (done := len(self.tokens)) < len(prompt):
                cancel.check()
                on_progress(done)
                part = prompt[done : min(done + batch, mark if done < mark else len(prompt))]
                self._status.enter(Step.READING, len(part), batch_s)
                started = time.perf_counter()
                self._decode(part)
                llama.llama_synchronize(self.context)  # else a GPU would still be at work
                batch_s = time.perf_counter() - started if len(part) == batch else None
                if len(self.tokens) == mark:
                    self._take_checkpoint()
        finally:
            llama.llama_set_abort_callback(self.context, llama.ggml_abort_callback(), None)

    def append(self, token: int) -> None:
        if len(self.tokens) == self._capacity:
            self._make_room(len(self.tokens) + 1)
            self._status.enter(Step.REPLYING, 1)
        self._decode([token])

    def logits(self) -> Any:
        values = llama.llama_get_logits_ith(self.context, -1)
        # A fault anywhere in the model spreads to every logit.
        if not values or math.isnan(values[0]):
            raise EngineFault(NOT_NUMBERS)
        return values

    def _decode(self, tokens: list[int]) -> None:
        array = (llama.llama_token * len(tokens))(*tokens)
        result = llama.llama_decode(self.context, llama.llama_batch_get_one(array, len(tokens)))
        if result == _ABORTED:
            if self._model.is_recurrent:
                self._fall_back(len(self.tokens))  # some layers have already moved on
            raise Cancelled
        if result:
            raise EngineFault(f"decoding failed with status {result}")
        self.tokens += tokens

    def _cut(self, keep: int) -> bool:
        """The engine also reports success when the window's cells have been overwritten."""
        memory = llama.llama_get_memory(self.context)
        oldest = llama.llama_memory_seq_pos_min(memory, 0)
        if self._model.is_recurrent or oldest > max(0, keep - self._model.window):
            return False
        return self._remove_from(keep)

    def _remove_from(self, keep: int) -> bool:
        removed: bool = llama.llama_memory_seq_rm(llama.llama_get_memory(self.context), 0, keep, -1)
        if removed:
            del self.tokens[keep:]
        return removed

    def _fall_back(self, keep: int) -> None:
        saved = self._checkpoint
        if not (
            saved
            and saved.length <= keep
            and llama.llama_state_seq_set_data_ext(
                self.context, saved.state, len(saved.state), 0, _PARTIAL
            )
            and self._remove_from(saved.length)
        ):
            self._clear()

    def _take_checkpoint(self) -> None:
        self._checkpoint = None  # the plan has room for one
        size = llama.llama_state_seq_get_size_ext(self.context, 0, _PARTIAL)
        state = (ctypes.c_uint8 * size)()
        if llama.llama_state_seq_get_data_ext(self.context, state, size, 0, _PARTIAL):
            self._checkpoint = _Checkpoint(len(self.tokens), state)

    def _clear(self) -> None:
        llama.llama_memory_clear(llama.llama_get_memory(self.context), False)
        self.tokens, self._checkpoint = [], None

    def _open(self, capacity: int) -> None:
        self.context = self._model.new_context(self._layout, capacity)
        self._capacity = capacity
        self._status.allocated(self._model.buffers(self.context), capacity)

    def _make_room(self, needed: int) -> None:
        """The state goes through disk, so that two caches are never held at once."""
        if needed <= self._capacity:
            return
        capacity = min(1 << (needed - 1).bit_length(), self._layout.context)
        self._status.before_growth(capacity / self._capacity)
        kept = self.tokens
        array = (llama.llama_token * len(kept))(*kept)
        saved = None
        with suppress(OSError):
            saved = process.scratch_file("state")
        is_saved = bool(saved and kept) and llama.llama_state_seq_save_file(
            self.context, os.fsencode(saved or ""), 0, array, len(kept)
        )
        llama.llama_free(self.context)
        process.trim()
        self._status.released_context()
        self._open(capacity)
        is_restored = is_saved and llama.llama_state_seq_load_file(
            self.context, os.fsencode(saved or ""), 0, array, len(kept), ctypes.c_size_t()
        )
        if saved:
            saved.unlink(missing_ok=True)
        if not is_restored:
            self._read_again(kept)

    def _read_again(self, tokens: list[int]) -> None:
        """Slower, but a full disk must not end the chat."""
        self._clear()
        for start in range(0, len(tokens), batch := self._layout.batch_size):
            self._status.enter(Step.READING, batch)
            self._decode(tokens[start : start + batch])
            llama.llama_synchronize(self.context)
