"""Time each token of a reply, and send its text in small groups."""

import time
from collections.abc import Callable

from elbowroom.chat.events import Done, Finish, Generated, TokenLogprob
from elbowroom.chat.formats.parser import ReplyParser

# Each message wakes the front end, on a core that the engine is using.
_SEND_EVERY_S = 0.06


class DeltaStream:
    def __init__(self, reply: ReplyParser, send: Callable[[object], None], started: float) -> None:
        self.reply, self.count = reply, 0
        self._send = send
        self._started = self._first = self._last = started
        self._sent = self._reasoning_s = 0.0
        self._drafted = self._reasoned = 0
        self._latencies: list[float] = []
        self._together: list[int] = []

    def arrived(self, count: int, tokens_in_context: int, *logprobs: TokenLogprob) -> None:
        """Tokens that came from one batch, and have been fed to the reply."""
        if not count:
            return
        now = time.perf_counter()
        self._latencies += [(now - self._last) / count] * count
        self._together += [count] * count
        self._first, self._last = self._first if self.count else now, now
        self.count += count
        self._drafted += count - 1
        if self.reply.is_reasoning:
            self._reasoning_s = now - self._first
            self._reasoned += count
        if logprobs or now - self._sent >= _SEND_EVERY_S:
            self.flush(tokens_in_context, *logprobs)

    def flush(self, tokens_in_context: int, *logprobs: TokenLogprob) -> None:
        deltas = self.reply.take()
        if deltas or self._sent:  # the first words never wait
            self._sent = self._last
        if deltas or self._latencies:
            latencies, together = tuple(self._latencies), tuple(self._together)
            self._send(Generated(deltas, latencies, tokens_in_context, together, logprobs))
            self._latencies.clear()
            self._together.clear()

    def done(self, finish: Finish, prompt_tokens: int, cached_tokens: int) -> Done:
        decode_s = self._last - self._first
        return Done(
            finish,
            prompt_tokens,
            cached_tokens,
            reply_tokens=self.count,
            first_token_s=self._first - self._started,
            tokens_per_s=(self.count - 1) / decode_s if decode_s else 0.0,
            reasoning_s=self._reasoning_s,
            drafted_tokens=self._drafted,
            reasoning_tokens=self._reasoned,
            stop_string=self.reply.stop_string,
        )
