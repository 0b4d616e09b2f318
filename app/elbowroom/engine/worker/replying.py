"""Turn a question into a stream of text."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elbowroom.chat.drafting import Drafter
from elbowroom.chat.events import Done, Finish, Prompted
from elbowroom.chat.prompt import Prompt, PromptBuilder
from elbowroom.chat.reasoning import is_marker
from elbowroom.chat.reply_text import ReplyText
from elbowroom.chat.turns import Question, Turn
from elbowroom.diagnostics.evidence import Stage, Step
from elbowroom.engine.worker import templates
from elbowroom.engine.worker.batch_costs import BatchCosts
from elbowroom.engine.worker.bindings import llama, text
from elbowroom.engine.worker.header import Header
from elbowroom.engine.worker.model import MOST_OUTPUTS, Model
from elbowroom.engine.worker.sampler import sampler
from elbowroom.engine.worker.saved_states import SavedStates
from elbowroom.engine.worker.sequence import CHECKPOINT_MARGIN, Sequence, shared_length
from elbowroom.engine.worker.status import Status
from elbowroom.engine.worker.stream import Stream
from elbowroom.engine.worker.tokenizer import Tokenizer
from elbowroom.errors import BadValue, Cancelled
from elbowroom.models.identity import content_key
from elbowroom.planning.footprint import Layout
from elbowroom.progress import Cancel, Progress

if TYPE_CHECKING:
    from elbowroom.engine.worker.schemas.guide import Guide

_SCHEMA_PATIENCE_S = 60  # the matcher gives up sooner


class Replier:
    def __init__(
        self,
        header: Header,
        model: Model,
        model_fingerprint: str,
        layout: Layout,
        sequence: Sequence,
        status: Status,
        send: Callable[[object], None],
    ) -> None:
        self.sequence, self._status, self._send = sequence, status, send
        self._info = info = header.info
        self.tokenizer = Tokenizer(model.vocabulary)
        self._prompts = PromptBuilder(header.template, self.tokenizer, info.trained_context)
        # All that decides the values in a state, and how they are laid out.
        key = content_key(
            Path(llama._lib._name),  # its version string is not that of one build
            model_fingerprint,
            layout.kv_type,
            model.has_flash_attention(layout),
            header.has_long_rope and layout.context,
        )
        self.states = SavedStates(key, sequence, status)
        drafts = layout.drafts and sequence.can_take_back
        self._costs = BatchCosts(info.path, layout, sequence) if drafts else None

    def reply(self, question: Question, cancel: Cancel) -> Done:
        started = time.perf_counter()
        prompt = self._prompt(question)
        self._constrain(question, prompt)
        self._send(Prompted(len(prompt.tokens), prompt.turns_left_out, prompt.notes))
        ends = self._fixed_batch_ends(question, prompt.tokens)
        cached = self._reuse(question, prompt.tokens, ends)
        unread = len(prompt.tokens) - cached
        stop = (*question.settings.stop, *(() if question.schema else prompt.stop))
        reply = ReplyText(stop, prompt.opening)
        stream = Stream(reply, self._send, started)

        def on_progress(done: int) -> None:
            self._send(Progress("Reading the prompt", done - cached, unread, "tokens"))

        try:
            self.sequence.read(prompt.tokens, on_progress, cancel, ends=ends)
            finish = self._write(question, prompt.tokens, stream, cancel)
        except Cancelled:
            finish = "cancelled"
        finally:
            reply.end()
            stream.flush(len(self.sequence.tokens))
        return stream.done(finish, len(prompt.tokens), cached)

    def read_ahead(self, question: Question, cancel: Cancel) -> None:
        """Read what the prompt will start with, however the last message goes on."""
        *earlier, draft = question.turns

        def settled(start: str) -> list[int]:
            endings = [(*earlier, Turn("user", start + end)) for end in "a0"]
            one, other = (self._prompt(replace(question, turns=turns)).tokens for turns in endings)
            return one[: shared_length(one, other)]

        tokens = settled(draft.text)
        if (ends := self._fixed_batch_ends(question, tokens)) is not None:
            del tokens[max(ends, default=0) :]  # part of a batch could not be reused
        elif not self.sequence.can_cut:
            del tokens[-CHECKPOINT_MARGIN:]  # so that sending still passes its checkpoint's place
        going_on = [*tokens, 0]  # no logits are needed, so the last token too may be reused
        if self.sequence.reusable(going_on, ends) < len(tokens):
            typed = 0 if self.sequence.can_cut else len(tokens) - len(settled(""))
            self._reuse(question, going_on, ends)
            with suppress(Cancelled):
                self.sequence.read(tokens, lambda _: None, cancel, max(1, typed), ends)

    def _fixed_batch_ends(self, question: Question, tokens: list[int]) -> list[int] | None:
        """None without a seed: any batches will do then, and any cached token."""
        if question.settings.seed is None:
            return None
        controls = {control.token for control in self.tokenizer.controls.values()}
        return self.sequence.fixed_batch_ends(tokens, controls)

    def _prompt(self, question: Question) -> Prompt:
        context = self.sequence.most_tokens
        with templates.bounded(self._send, context):
            prompt = self._prompts.build(question, context)
        self._status.enter(Step.READING)
        return prompt

    @cached_property
    def _guide(self) -> "Guide":
        from elbowroom.engine.worker.schemas.guide import Guide  # a plain chat never needs it

        return Guide(self.tokenizer)

    def _constrain(self, question: Question, prompt: Prompt) -> None:
        for token, _ in question.token_biases:
            if not 0 <= token < self.tokenizer.size:
                raise BadValue(f"This model has no token {token} to bias.")
        if question.schema:
            self._send(Stage(Step.TEMPLATE, _SCHEMA_PATIENCE_S))
            self._guide.begin(question.schema, prompt.opening.reasoning, prompt.may_open)
            self._status.enter(Step.READING)

    def _reuse(self, question: Question, tokens: list[int], ends: list[int] | None) -> int:
        if question.chat is not None:
            self.states.restore(question.chat, tokens, ends)
        self.sequence.rewind_for(tokens, ends)
        # Only now: what is left of an earlier private prompt is also part of this one.
        self.sequence.is_private = question.is_private
        longest = question.settings.max_tokens or self.sequence.most_tokens
        return self.sequence.make_room_for(tokens, 0 if ends is None else longest)

    def _write(
        self, question: Question, prompt: list[int], stream: Stream, cancel: Cancel
    ) -> Finish:
        settings, context = question.settings, self.sequence.most_tokens
        most = min(settings.max_tokens or context, context - len(prompt))
        self._status.enter(Step.REPLYING, MOST_OUTPUTS)
        with sampler(question, self._info, self.tokenizer, prompt, context) as chain:
            pick = partial(self._pick, chain, self._guide if question.schema else None)
            for group in self._groups(pick, prompt, most, settings.seed is not None, cancel):
                fed, has_ended = self._feed(group, stream.reply, settings.stop)
                stream.arrived(fed, len(prompt) + stream.count + fed)
                if has_ended:
                    return "stop"
        return "length"

    def _groups(
        self,
        pick: Callable[[int], int],
        prompt: list[int],
        most: int,
        is_seeded: bool,
        cancel: Cancel,
    ) -> Iterator[list[int]]:
        """The sampler picks every token in turn, so a draft changes only how soon they come."""
        sequence = self.sequence
        group = [pick(-1)]
        yield group
        drafter, left = Drafter(prompt), most - 1
        while left:
            cancel.check()
            draft = []
            if self._costs:
                for token in group:
                    drafter.add(token)
                has_room = sequence.most_tokens - len(sequence.tokens) > MOST_OUTPUTS
                if drafter.has_copied and has_room:
                    costs = self._costs.fixed if is_seeded else self._costs.here(cancel)
                    draft = drafter.draft(costs, left - 1)
            sequence.extend([group[-1], *draft], cancel)
            group = [pick(0)]
            while len(group) <= len(draft) and group[-1] == draft[len(group) - 1]:
                group.append(pick(len(group)))
            sequence.take_back(len(draft) + 1 - len(group))
            left -= len(group)
            yield group

    def _pick(self, chain: Any, guide: "Guide | None", index: int) -> int:
        logits = self.sequence.logits(index)
        sample = partial(llama.llama_sampler_sample, chain, self.sequence.context, index)
        return guide.pick(logits, sample) if guide else int(sample())

    def _feed(self, group: list[int], reply: ReplyText, stop: tuple[str, ...]) -> tuple[int, bool]:
        """How many of the tokens belong to the reply, and whether it has ended."""
        tokenizer = self.tokenizer
        for fed, token in enumerate(group):
            piece = tokenizer.piece(token)
            is_hidden = tokenizer.is_control(token) and not is_marker(text(piece))
            if tokenizer.ends_turn(token) or (is_hidden and text(piece) in map(str.strip, stop)):
                return fed, True
            reply.feed(b"" if is_hidden else piece)
            if reply.has_stopped:
                return fed + 1, True
        return len(group), False
