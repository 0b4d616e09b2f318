"""Turn a question into a stream of text."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from elbowroom.chat.events import Done, Finish, Prompted, Text
from elbowroom.chat.prompt import Prompt, PromptBuilder
from elbowroom.chat.reasoning import is_marker
from elbowroom.chat.reply_text import ReplyText
from elbowroom.chat.turns import Question
from elbowroom.diagnostics.evidence import Stage, Step
from elbowroom.engine.worker import process
from elbowroom.engine.worker.bindings import llama, text
from elbowroom.engine.worker.sampler import sampler
from elbowroom.engine.worker.sequence import Sequence
from elbowroom.engine.worker.status import Status
from elbowroom.engine.worker.tokenizer import Tokenizer
from elbowroom.errors import Cancelled
from elbowroom.models.info import ModelInfo
from elbowroom.progress import Cancel, Progress
from elbowroom.sizes import MIB

# Each message wakes the front end, on a core that the engine is using.
_SEND_EVERY_S = 0.03
_TEMPLATE_MEMORY = 256 * MIB
_TEMPLATE_PATIENCE_S = 20


class _Stream:
    """Times each token, and sends the text in small groups."""

    def __init__(self, reply: ReplyText, send: Callable[[object], None], started: float) -> None:
        self.reply, self.count = reply, 0
        self._send = send
        self._started = self._first = self._last = started
        self._sent = self._reasoning_s = 0.0
        self._latencies: list[float] = []

    def add(self, piece: bytes, tokens_in_context: int) -> None:
        now = time.perf_counter()
        self._latencies.append(now - self._last)
        self._first, self._last = self._first if self.count else now, now
        self.count += 1
        self.reply.feed(piece)
        if self.reply.is_reasoning:
            self._reasoning_s = now - self._first
        if now - self._sent >= _SEND_EVERY_S:
            self._sent = now
            self.flush(tokens_in_context)

    def flush(self, tokens_in_context: int) -> None:
        answer, reasoning = self.reply.take()
        if answer or reasoning or self._latencies:
            self._send(Text(answer, reasoning, tuple(self._latencies), tokens_in_context))
            self._latencies.clear()

    def done(self, finish: Finish, prompt_tokens: int, cached_tokens: int) -> Done:
        writing_s = self._last - self._first
        return Done(
            finish,
            prompt_tokens,
            cached_tokens,
            reply_tokens=self.count,
            first_token_s=self._first - self._started,
            tokens_per_s=(self.count - 1) / writing_s if writing_s else 0.0,
            reasoning_s=self._reasoning_s,
        )


@dataclass(frozen=True)
class Replier:
    info: ModelInfo
    context: int
    tokenizer: Tokenizer
    prompts: PromptBuilder
    sequence: Sequence
    status: Status
    send: Callable[[object], None]

    def reply(self, question: Question, cancel: Cancel) -> Done:
        started = time.perf_counter()
        self.send(Stage(Step.TEMPLATE, _TEMPLATE_PATIENCE_S))
        with process.allowance(_TEMPLATE_MEMORY + self.context * 4096):
            prompt = self.prompts.build(question, self.context)
        self.send(Prompted(len(prompt.tokens), prompt.turns_left_out, prompt.notes))
        cached = self.sequence.rewind_for(prompt.tokens)
        unread = len(prompt.tokens) - cached
        reply = ReplyText((*question.settings.stop, *prompt.stop), prompt.opening)
        stream = _Stream(reply, self.send, started)

        def on_progress(done: int) -> None:
            self.send(Progress("Reading the prompt", done - cached, unread, "tokens"))

        try:
            self.sequence.read(prompt.tokens, on_progress, cancel)
            finish = self._write(question, prompt, stream, cancel)
        except Cancelled:
            finish = "cancelled"
        finally:
            reply.end()
            stream.flush(len(self.sequence.tokens))
        return stream.done(finish, len(prompt.tokens), cached)

    def _write(self, question: Question, prompt: Prompt, stream: _Stream, cancel: Cancel) -> Finish:
        sequence, tokenizer, settings = self.sequence, self.tokenizer, question.settings
        room = self.context - len(prompt.tokens)
        most = min(settings.max_tokens or room, room)
        self.status.enter(Step.REPLYING, 1)
        with sampler(settings, self.info, tokenizer, prompt.tokens, self.context) as chain:
            while not cancel.is_set():
                sequence.logits()
                token = llama.llama_sampler_sample(chain, sequence.context, -1)
                if tokenizer.ends_turn(token):
                    return "stop"
                piece = tokenizer.piece(token)
                is_hidden = tokenizer.is_control(token) and not is_marker(text(piece))
                if is_hidden and any(stop.strip() == text(piece) for stop in settings.stop):
                    return "stop"
                stream.add(b"" if is_hidden else piece, len(sequence.tokens) + 1)
                if stream.reply.has_stopped:
                    return "stop"
                if stream.count == most:
                    return "length"
                sequence.append(token)
        return "cancelled"
