"""The KV cache: it grows with its tokens, and rewinds to the prefix that a prompt shares.

Batches of different sizes round differently. Given `ends`, from `fixed_batch_ends`, a prompt is
prefilled in batches that its own tokens decide, and only what came from those same batches is
reused. Its logits are then those of an empty KV cache, bit for bit.
"""

import time
import zlib
from bisect import bisect
from collections.abc import Callable, Container
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from elbowroom.diagnostics.evidence import Step
from elbowroom.errors import Cancelled
from elbowroom.ipc import process
from elbowroom.llamacpp.context import MOST_OUTPUTS, Logits
from elbowroom.llamacpp.kernels.graph_patch import kernels_here
from elbowroom.llamacpp.log import EngineFault
from elbowroom.llamacpp.model import Model
from elbowroom.llamacpp.state_file import (
    PARTIAL,
    WHOLE,
    Snapshot,
    append_ending,
    read_checkpoint,
    read_ending,
)
from elbowroom.planning.footprint import LoadConfig
from elbowroom.progress import Cancel
from elbowroom.worker.memory.overhead import MOST_TURN_START_BYTES, needs_checkpoints
from elbowroom.worker.status import StatusReporter

_FIRST_CAPACITY = 1024
# The next prompt often rewrites the opening of the last reply, so a checkpoint lies before it.
CHECKPOINT_MARGIN = 16
_REPLY_ROOM = 256  # growing before a prefill leaves less state to move
_LEAST_MESSAGE = 32  # tokens that are worth a batch of their own


def shared_length(one: list[int], other: list[int]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


class KvCache:
    def __init__(
        self, model: Model, config: LoadConfig, grow: bool, status: StatusReporter
    ) -> None:
        self.tokens: list[int] = []
        self._model, self._config, self._status = model, config, status
        self._checkpoint: Snapshot | None = None
        self._turn_start: Snapshot | None = None  # an earlier checkpoint: see `keep_turn_start`
        self._repeatable = 0  # leading tokens that were prefilled in fixed batches
        self._ends: list[int] | None = None  # of the last prompt
        self._extensions: list[tuple[int, list[int]]] = []  # each batch since, and where it began
        self.is_private = False  # its state must then never pass through a file
        self.kernels = kernels_here(config.threads) if config.kernels else None
        self.can_take_back = False  # the last batch's tokens
        # A sliding window's cells are reused, and attention adds them up in the order they lie in.
        self._has_ring = 0 < model.window < config.context
        arithmetic = (
            replace(config, context=0),
            self._has_ring,
            self.kernels and self.kernels.level.name,
        )
        self._rounding = zlib.crc32(ascii(arithmetic).encode())
        # A recurrent state has one size, however long the chat.
        grow = grow and model.has_kv_cache
        first = max(_FIRST_CAPACITY, config.batch_size)
        self._open(min(first, config.context) if grow else config.context)

    @property
    def most_tokens(self) -> int:
        return self._config.context

    @property
    def can_cut(self) -> bool:
        """Whether any length of the state can be dropped from its end."""
        model = self._model
        return not needs_checkpoints(model.window, model.is_recurrent, self._config.context)

    def warm_up(self) -> float:
        """Meet a device that cannot compute now, not in a reply. Returns a token's seconds."""
        started = time.perf_counter()
        self._decode([0, 0][: self._config.batch_size])
        self.context.synchronize()
        self.can_take_back = not self._model.is_recurrent and self._remove_from(1)
        self._clear()
        return time.perf_counter() - started

    def fixed_batch_ends(self, prompt: list[int], controls: Container[int]) -> list[int]:
        """Where a batch is full or a message ends. Each depends only on the tokens before it."""
        ends, batch_start, text_start = [], 0, 0
        for end, token in enumerate(prompt, 1):
            ends_message = token in controls and end - text_start > _LEAST_MESSAGE
            if token in controls:
                text_start = end
            if ends_message or end - batch_start == self._config.batch_size:
                ends.append(batch_start := end)
        return ends

    def reusable(self, prompt: list[int], ends: list[int] | None) -> int:
        """The most tokens that `rewind_for` could keep."""
        shared = shared_length(self.tokens, prompt[:-1])
        if ends is None:
            return shared
        checkpoint = self._checkpoint.length if self._checkpoint else 0
        return self._resumption(min(shared, self._repeatable), len(self.tokens), checkpoint, ends)

    def reusable_from(
        self, path: Path, tokens: list[int], prompt: list[int], ends: list[int] | None
    ) -> int:
        """The same, once the state of these tokens is restored."""
        checkpoint, shared = read_ending(path).checkpoint_length, shared_length(tokens, prompt[:-1])
        if ends is not None:
            shared = min(shared, self._repeatable_in(path))
            return self._resumption(shared, len(tokens), checkpoint, ends)
        if self.can_cut or shared == len(tokens):
            return shared
        return checkpoint if checkpoint <= shared else 0

    def rewind_for(self, prompt: list[int], ends: list[int] | None = None) -> int:
        """Keep what the prompt starts with, short of its last token. Returns how many stay."""
        if start := self._turn_start:
            shared = shared_length(self.tokens, prompt[:-1])
            if start.length > shared:
                self._turn_start = None
            elif not self._checkpoint or self._checkpoint.length > shared:
                self._checkpoint = start
        keep = self.reusable(prompt, ends)
        if ends is not None and self._has_ring:
            self._fall_back(keep, in_order=True)
        elif keep < len(self.tokens) and not self._cut(keep):
            self._fall_back(keep)
        if self._checkpoint and self._checkpoint.length > len(self.tokens):
            self._checkpoint = None
        return len(self.tokens)

    def keep_turn_start(self, is_tool_round: bool) -> None:
        """Through the rounds of a tool loop, also keep the checkpoint from before the first.

        Many templates drop those rounds' reasoning at the next question, which changes them all.
        """
        start = self._turn_start or self._checkpoint
        fits = start and len(start.state) <= MOST_TURN_START_BYTES
        self._turn_start = start if is_tool_round and fits else None

    def make_room_for(self, prompt: list[int], repeatable_reply: int = 0) -> int:
        """Returns how many tokens stay: none, if the state could not be moved.

        Growing during a reply would reorder a ring, and often loses a private state.
        """
        at_once = repeatable_reply if self._has_ring or self.is_private else 0
        self._make_room(len(prompt) + max(_REPLY_ROOM, at_once))
        return len(self.tokens)

    def prefill(
        self,
        prompt: list[int],
        on_progress: Callable[[int], None],
        cancel: Cancel,
        may_change: int = 0,
        ends: list[int] | None = None,
    ) -> None:
        """Process the rest of a prompt that starts with the present tokens.

        The last `may_change` tokens are not final. The checkpoint then stays before them.
        """
        self.make_room_for(prompt)
        batch = self._config.batch_size
        self._ends, self._extensions = ends, []
        # An abort spoils a recurrent state, which would lose all that had been prefilled ahead.
        may_abort = not (may_change and self._model.is_recurrent)
        with self.context.aborting_when(cancel.is_set) if may_abort else nullcontext():
            mark, batch_s = 0, None
            if not (self.can_cut or (may_change and self._checkpoint)):
                mark = len(prompt) - max(may_change, CHECKPOINT_MARGIN if ends is None else 1)
            stops = [mark] if ends is None else ends
            mark = max((stop for stop in stops if stop <= mark), default=0)
            stops = [*stops, len(prompt)]
            if ends and mark == len(self.tokens) > 0 and not self._has_ring:
                self._take_checkpoint()  # an early prefill has stopped just here
            while (done := len(self.tokens)) < len(prompt):
                cancel.check()
                on_progress(done)
                part = prompt[done : min(done + batch, stops[bisect(stops, done)])]
                self._status.enter(Step.PREFILL, len(part), batch_s)
                started = time.perf_counter()
                self._decode(part)
                self.context.synchronize()  # else a GPU would still be at work
                batch_s = time.perf_counter() - started if len(part) == batch else None
                is_fixed_end = ends is not None and len(self.tokens) in ends
                if is_fixed_end:
                    self._repeatable = len(self.tokens)
                if is_fixed_end and self._has_ring:
                    self._put_ring_in_order()
                elif len(self.tokens) == mark:
                    self._take_checkpoint()

    def extend(self, tokens: list[int], cancel: Cancel | None = None) -> None:
        """With logits after each of them."""
        if len(self.tokens) + len(tokens) > self._capacity:
            earlier = self.tokens
            self._make_room(len(earlier) + len(tokens))
            if not self.tokens:
                self._prefill_again(earlier, cancel or Cancel())
            self._status.enter(Step.DECODE, MOST_OUTPUTS)
        if self._ends is not None:
            self._extensions.append((len(self.tokens), tokens))
        self._decode(tokens, every_output=True)

    def take_back(self, count: int) -> None:
        """Tokens of the last batch, which cannot have overwritten a window that is still needed."""
        if count and not self._remove_from(len(self.tokens) - count):
            raise EngineFault("a rejected draft could not be taken back")

    def save(self, path: Path) -> bool:
        if is_saved := self.context.save(path, self.tokens):
            append_ending(path, self._checkpoint, self._repeatable, self._rounding)
        return is_saved

    def restore(self, path: Path, length: int) -> bool:
        self._clear()
        self._make_room(length + _REPLY_ROOM)
        if is_restored := self._load(path, length):
            self._checkpoint, self._repeatable = read_checkpoint(path), self._repeatable_in(path)
        return is_restored

    def logits(self, index: int = -1) -> Logits:
        return self.context.logits(index)

    def _repeatable_in(self, path: Path) -> int:
        ending = read_ending(path)
        return ending.repeatable if ending.rounding == self._rounding else 0

    def _resumption(self, most: int, length: int, checkpoint: int, ends: list[int]) -> int:
        """The last of the ends, up to `most`, to which a state of this length can go back."""
        places = (checkpoint,) if self._has_ring else (checkpoint, length)
        return max((at for at in ends if at <= most and (self.can_cut or at in places)), default=0)

    def _prefill_again(self, tokens: list[int], cancel: Cancel) -> None:
        """What was lost as the KV cache grew, in the same batches if it must repeat."""
        extensions = self._extensions
        prompt = tokens[: extensions[0][0]] if extensions else tokens
        self.prefill(prompt, lambda _: None, cancel, ends=self._ends)
        self._status.enter(Step.DECODE, len(tokens) - len(prompt) + MOST_OUTPUTS)
        for start, batch in extensions:
            cancel.check()
            self.take_back(len(self.tokens) - start)
            self.extend(batch)
        self.take_back(len(self.tokens) - len(tokens))

    def _load(self, path: Path, length: int) -> bool:
        if (tokens := self.context.load(path, length)) is None:
            self._clear()
            return False
        self.tokens = tokens
        return True

    def _decode(self, tokens: list[int], every_output: bool = False) -> None:
        if not self.context.decode(tokens, every_output):
            if self._model.is_recurrent:
                self._fall_back(len(self.tokens))  # some layers have already moved on
            raise Cancelled
        self.tokens += tokens

    def _cut(self, keep: int) -> bool:
        """The engine also reports success when the window's cells have been overwritten."""
        oldest = self.context.oldest_position()
        if self._model.is_recurrent or oldest > max(0, keep - self._model.window):
            return False
        return self._remove_from(keep)

    def _remove_from(self, keep: int) -> bool:
        if removed := self.context.remove_from(keep):
            del self.tokens[keep:]
            self._repeatable = min(self._repeatable, keep)
        return removed

    def _fall_back(self, keep: int, in_order: bool = False) -> None:
        saved = self._checkpoint
        # A recurrent state cannot be restored as every sequence's.
        is_reset = in_order and not self._model.is_recurrent
        if not (
            saved
            and saved.length <= keep
            and self.context.restore(saved, from_first_cell=is_reset)
            and self._remove_from(saved.length)
        ):
            self._clear()

    def _take_checkpoint(self) -> None:
        self._checkpoint = None  # the plan has room for one
        self._checkpoint = self.context.snapshot(PARTIAL, len(self.tokens))

    def _put_ring_in_order(self) -> None:
        """Leave its cells where going back to this point would put them."""
        self._take_checkpoint()
        if not (self._checkpoint and self.context.restore(self._checkpoint)):
            raise EngineFault("the sliding window's state could not be copied")

    def _clear(self) -> None:
        self.context.clear()
        self.tokens, self._checkpoint, self._repeatable = [], None, 0
        self._turn_start = None

    def _open(self, capacity: int) -> None:
        with self.kernels.in_new_context() if self.kernels else nullcontext():
            self.context = self._model.new_context(self._config, capacity)
        self._capacity = capacity
        self._status.allocated(self._model.buffers(self.context), capacity)

    def _make_room(self, needed: int) -> None:
        """Never holds two KV caches at once, nor more memory than the full context length takes."""
        if min(needed, self._config.context) <= self._capacity:
            return
        capacity = min(1 << (needed - 1).bit_length(), self._config.context)
        self._status.before_growth(capacity / self._capacity)
        move = self._move_in_memory if self.is_private else self._move_by_disk
        if not self.tokens:
            self._reopen(capacity)
        elif not move(capacity):
            self._clear()

    def _move_by_disk(self, capacity: int) -> bool:
        path = None
        with suppress(OSError):
            path = process.scratch_file("state")
        try:
            is_saved = path and self.context.save(path, self.tokens)
            self._reopen(capacity)
            return bool(path and is_saved and self._load(path, len(self.tokens)))
        finally:
            if path:
                path.unlink(missing_ok=True)

    def _move_in_memory(self, capacity: int) -> bool:
        """The copy takes the place of the KV cache's unused part, if that is in RAM."""
        length, config = len(self.tokens), self._config
        has_room = self.can_cut and not config.gpu_layers and capacity + length <= config.context
        copy = self.context.snapshot(WHOLE, length) if has_room else None
        self._reopen(capacity)
        return bool(copy and self.context.restore(copy))

    def _reopen(self, capacity: int) -> None:
        self.context.close()
        process.trim()
        self._status.released_context()
        self._open(capacity)
