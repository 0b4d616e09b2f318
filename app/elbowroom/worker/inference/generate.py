"""Generate a reply to a request: build the prompt, prefill it, then decode and stream tokens."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from elbowroom.chat.events import Done, Finish, Prompted
from elbowroom.chat.formats.parser import ReplyParser
from elbowroom.chat.messages import Message, ToolResult
from elbowroom.chat.prompt import Prompt, PromptBuilder
from elbowroom.chat.request import GenerationRequest
from elbowroom.diagnostics.evidence import Stage, Step
from elbowroom.errors import BadValue, Cancelled
from elbowroom.llamacpp.backends import LIBRARY
from elbowroom.llamacpp.context import MOST_OUTPUTS
from elbowroom.llamacpp.header import Header
from elbowroom.llamacpp.logprobs import LogprobReader
from elbowroom.llamacpp.model import Model
from elbowroom.llamacpp.sampler import Sampler, sampler
from elbowroom.llamacpp.tokenizer import Tokenizer
from elbowroom.models.library.identity import content_key
from elbowroom.planning.footprint import LoadConfig
from elbowroom.progress import Cancel, Progress
from elbowroom.worker.inference import template_limits
from elbowroom.worker.inference.delta_stream import DeltaStream
from elbowroom.worker.inference.kv_cache import CHECKPOINT_MARGIN, KvCache, shared_length
from elbowroom.worker.inference.prompt_cache import PromptCache
from elbowroom.worker.inference.speculative_decoding import BatchCosts, NgramSpeculator
from elbowroom.worker.status import StatusReporter

if TYPE_CHECKING:
    from elbowroom.worker.grammar.matcher_process import MatcherProcess
    from elbowroom.worker.grammar.sampler import GrammarSampler

_SCHEMA_PATIENCE_S = 60  # the matcher gives up sooner


class TokenGenerator:
    def __init__(
        self,
        header: Header,
        model: Model,
        model_fingerprint: str,
        config: LoadConfig,
        kv_cache: KvCache,
        status: StatusReporter,
        send: Callable[[object], None],
    ) -> None:
        self.kv_cache, self._status, self._send = kv_cache, status, send
        self._info = info = header.info
        self.tokenizer = Tokenizer(model.vocabulary)
        self._prompts = PromptBuilder(header.template, self.tokenizer, info.trained_context)
        codes, controls = self._prompts.controls.codes, self.tokenizer.controls
        self._codes = {controls[text].token: code.encode() for text, code in codes.items()}
        # All that decides the values in a state, and how they are laid out.
        key = content_key(
            LIBRARY,  # its version string is not that of one build
            model_fingerprint,
            config.kv_type,
            model.has_flash_attention(config),
            header.has_long_rope and config.context,
        )
        self.prompt_cache = PromptCache(key, kv_cache, status)
        drafts = config.drafts and kv_cache.can_take_back
        self._costs = BatchCosts(info.path, config, kv_cache) if drafts else None

    def generate(self, request: GenerationRequest, cancel: Cancel) -> Done:
        started = time.perf_counter()
        prompt = self._prompt(request)
        grammar = self._constrain(request, prompt)
        self._send(Prompted(len(prompt.tokens), prompt.messages_left_out, prompt.notes))
        ends = self._fixed_batch_ends(request, prompt.tokens)
        cached = self._reuse(request, prompt.tokens, ends)
        last = request.messages[-1].parts[-1:]
        self.kv_cache.keep_turn_start(any(isinstance(part, ToolResult) for part in last))
        unread = len(prompt.tokens) - cached
        stop = (*request.settings.stop, *(() if request.schema else prompt.stop))
        reply = prompt.reply.parser(stop)
        stream = DeltaStream(reply, self._send, started)

        def on_progress(done: int) -> None:
            self._send(Progress("Processing the prompt", done - cached, unread, "tokens"))

        finish: Finish = "cancelled"
        try:
            with suppress(Cancelled):
                self.kv_cache.prefill(prompt.tokens, on_progress, cancel, ends=ends)
                finish = self._decode(request, prompt, grammar, stream, cancel)
        finally:
            reply.end(is_whole=finish == "stop")
            stream.flush(len(self.kv_cache.tokens))
        finish = "tool_calls" if finish == "stop" and reply.has_called else finish
        return stream.done(finish, len(prompt.tokens), cached)

    def prefill(self, request: GenerationRequest, cancel: Cancel) -> None:
        """Prefill what the prompt will start with, however the last message goes on."""
        *earlier, unsent = request.messages

        def settled(start: str) -> list[int]:
            endings = [(*earlier, Message.of("user", start + end)) for end in "a0"]
            one, other = (
                self._prompt(replace(request, messages=turns)).tokens for turns in endings
            )
            return one[: shared_length(one, other)]

        tokens = settled(unsent.text)
        if (ends := self._fixed_batch_ends(request, tokens)) is not None:
            del tokens[max(ends, default=0) :]  # part of a batch could not be reused
        elif not self.kv_cache.can_cut:
            del tokens[-CHECKPOINT_MARGIN:]  # so that sending still passes its checkpoint's place
        going_on = [*tokens, 0]  # no logits are needed, so the last token too may be reused
        if self.kv_cache.reusable(going_on, ends) < len(tokens):
            typed = 0 if self.kv_cache.can_cut else len(tokens) - len(settled(""))
            self._reuse(request, going_on, ends)
            with suppress(Cancelled):
                self.kv_cache.prefill(tokens, lambda _: None, cancel, max(1, typed), ends)

    def _fixed_batch_ends(self, request: GenerationRequest, tokens: list[int]) -> list[int] | None:
        """None without a seed: any batches will do then, and any cached token."""
        if request.settings.seed is None:
            return None
        controls = {control.token for control in self.tokenizer.controls.values()}
        return self.kv_cache.fixed_batch_ends(tokens, controls)

    def _prompt(self, request: GenerationRequest) -> Prompt:
        context = self.kv_cache.most_tokens
        with template_limits.bounded(self._send, context):
            prompt = self._prompts.build(request, context)
        self._status.enter(Step.PREFILL)
        return prompt

    @cached_property
    def _matcher(self) -> "MatcherProcess":
        from elbowroom.worker.grammar.matcher_process import MatcherProcess

        return MatcherProcess(self.tokenizer, self._codes, self._compiling)

    @contextmanager
    def _compiling(self) -> Iterator[None]:
        self._send(Stage(Step.TEMPLATE, _SCHEMA_PATIENCE_S))
        yield
        self._status.enter(Step.DECODE, MOST_OUTPUTS)

    def _constrain(self, request: GenerationRequest, prompt: Prompt) -> "GrammarSampler | None":
        for token, _ in request.logit_bias:
            if not 0 <= token < self.tokenizer.size:
                raise BadValue(f"This model has no token {token} to bias.")
        if not (constraint := prompt.reply.constraint):
            return None
        from elbowroom.worker.grammar.sampler import GrammarSampler  # a plain chat never needs it

        grammar = GrammarSampler(constraint, prompt.reply.scanner(), self._matcher, self._piece)
        self._status.enter(Step.PREFILL)
        return grammar

    def _reuse(self, request: GenerationRequest, tokens: list[int], ends: list[int] | None) -> int:
        if request.chat is not None:
            self.prompt_cache.restore(request.chat, tokens, ends)
        self.kv_cache.rewind_for(tokens, ends)
        # Only now: what is left of an earlier private prompt is also part of this one.
        self.kv_cache.is_private = request.is_private
        longest = request.settings.max_tokens or self.kv_cache.most_tokens
        return self.kv_cache.make_room_for(tokens, 0 if ends is None else longest)

    def _decode(
        self,
        request: GenerationRequest,
        built: Prompt,
        grammar: "GrammarSampler | None",
        stream: DeltaStream,
        cancel: Cancel,
    ) -> Finish:
        settings, context = request.settings, self.kv_cache.most_tokens
        prompt, stop = built.tokens, self._stop_tokens(settings.stop, built)
        most = min(settings.max_tokens or context, context - len(prompt))
        self._status.enter(Step.DECODE, MOST_OUTPUTS)
        reader = (
            None if request.logprobs is None else LogprobReader(self.tokenizer, request.logprobs)
        )
        with sampler(request, self._info, self.tokenizer, prompt, context) as chain:
            pick = partial(self._pick, chain, grammar, reader)
            for group in self._groups(pick, prompt, most, request, cancel):
                fed, has_ended = self._feed(group, stream.reply, stop)
                logprobs = map(reader.of, group[:fed]) if reader else ()
                stream.arrived(fed, len(prompt) + stream.count + fed, *logprobs)
                if has_ended:
                    return "stop"
        return "length"

    def _groups(
        self,
        pick: Callable[[int], int],
        prompt: list[int],
        most: int,
        request: GenerationRequest,
        cancel: Cancel,
    ) -> Iterator[list[int]]:
        """The sampler picks every token in turn, so a draft changes only how soon they come."""
        kv_cache, is_seeded = self.kv_cache, request.settings.seed is not None
        group = [pick(-1)]
        yield group
        speculator, left = NgramSpeculator(prompt), most - 1
        while left:
            cancel.check()
            draft = []
            if self._costs and request.logprobs is None:
                for token in group:
                    speculator.add(token)
                has_room = kv_cache.most_tokens - len(kv_cache.tokens) > MOST_OUTPUTS
                if speculator.has_copied and has_room:
                    costs = self._costs.fixed if is_seeded else self._costs.here(cancel)
                    draft = speculator.draft(costs, left - 1)
            kv_cache.extend([group[-1], *draft], cancel)
            group = [pick(0)]
            while len(group) <= len(draft) and group[-1] == draft[len(group) - 1]:
                group.append(pick(len(group)))
            kv_cache.take_back(len(draft) + 1 - len(group))
            left -= len(group)
            yield group

    def _pick(
        self,
        chain: Sampler,
        grammar: "GrammarSampler | None",
        reader: LogprobReader | None,
        index: int,
    ) -> int:
        logits = self.kv_cache.logits(index)
        if reader:
            reader.keep(logits)
        sample = partial(chain, self.kv_cache.context, index)
        return grammar.pick(memoryview(logits).cast("B").cast("f"), sample) if grammar else sample()

    def _piece(self, token: int) -> bytes | None:
        """As the reply's parser reads it. None ends the turn."""
        if self.tokenizer.ends_turn(token):
            return None
        return self._codes.get(token) or self.tokenizer.piece(token)

    def _stop_tokens(self, stop: tuple[str, ...], prompt: Prompt) -> set[int]:
        """Control tokens are not in the text, so the parser cannot stop at one."""
        codes = self._prompts.controls.codes
        named = (name for name in map(str.strip, stop) if name in codes)
        controls = self.tokenizer.controls
        return {controls[name].token for name in named if not prompt.reply.reads(codes[name])}

    def _feed(self, group: list[int], reply: ReplyParser, stop: set[int]) -> tuple[int, bool]:
        """How many of the tokens belong to the reply, and whether it has ended."""
        for fed, token in enumerate(group):
            if (piece := self._piece(token)) is None or token in stop:
                return fed, True
            reply.feed(piece)
            if reply.has_stopped:
                return fed + 1, True
        return len(group), False
