"""What all dialects share on the way from a reply's events to JSON."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from elbowroom.chat.events import Done, Generated, Prompted, TokenLogprob
from elbowroom.chat.messages import Part, TextPart, ToolCall
from elbowroom.server.errors import ApiError

Json = dict[str, Any]
Logprobs = list[TokenLogprob]


def logprob_json(token: TokenLogprob) -> Json:
    """As OpenAI and Ollama both write it."""

    def one(each: TokenLogprob) -> Json:
        return {"token": each.text, "logprob": each.logprob, "bytes": list(each.piece)}

    return one(token) | {"top_logprobs": list(map(one, token.top))}


def arguments_of(call: ToolCall) -> Json | None:
    """None if the reply ended before they did."""
    with suppress(ValueError):
        return dict(json.loads(call.text))
    return None


@dataclass
class PartialReply:
    """As much as has come. A part is added once it is whole."""

    prompt_tokens: int
    parts: list[Part] = field(default_factory=list)
    logprobs: Logprobs = field(default_factory=list)  # of the answer's text
    done: Done = field(default_factory=lambda: Done("stop"))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


class ReplyWriter(ABC):
    """Follows replies part by part. A dialect says which events each step makes."""

    MEDIA_TYPE = "text/event-stream; charset=utf-8"
    END = ""  # of a stream that went well

    def __init__(self, model: str) -> None:
        self.model = model
        self.replies: list[PartialReply] = []
        self._open: Part | None = None  # without its text
        self._texts: list[str] = []
        self._held: Logprobs = []  # tokens that have made no delta yet

    def take(self, outcome: Prompted | Generated | Done) -> Iterator[Json]:
        if isinstance(outcome, Prompted):
            self._held = []
            self.replies.append(PartialReply(outcome.tokens))
            yield from self.began()
        elif isinstance(outcome, Generated):
            self._held += outcome.logprobs
            for delta in outcome.deltas:
                yield from self._add(delta)
            if outcome.deltas:
                self._held = []
        elif self.replies:  # a job that only loads has no reply
            self.replies[-1].done = outcome
            yield from self._close()
            yield from self.ended(outcome)

    def began(self) -> Iterable[Json]:
        return ()

    def opened(self, part: Part) -> Iterable[Json]:
        return ()

    @abstractmethod
    def added(self, delta: Part, logprobs: Logprobs) -> Iterable[Json]: ...

    def closed(self, part: Part) -> Iterable[Json]:
        return ()

    @abstractmethod
    def ended(self, done: Done) -> Iterable[Json]: ...

    def finished(self) -> Iterable[Json]:
        """After the last reply."""
        return ()

    @abstractmethod
    def failed(self, error: ApiError) -> Json: ...

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def heartbeat(self) -> str: ...

    def framed(self, event: Json) -> str:
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"

    def _add(self, delta: Part) -> Iterator[Json]:
        if (part := replace(delta, text="")) != self._open:
            yield from self._close()
            self._open = part
            yield from self.opened(part)
        if delta.text:
            logprobs = self._tokens_of(delta.text) if isinstance(delta, TextPart) else []
            self._texts.append(delta.text)
            self.replies[-1].logprobs += logprobs
            yield from self.added(delta, logprobs)

    def _close(self) -> Iterator[Json]:
        if self._open:
            part = replace(self._open, text="".join(self._texts))
            self._open, self._texts = None, []
            yield from self.closed(part)
            self.replies[-1].parts.append(part)

    def _tokens_of(self, text: str) -> Logprobs:
        """Those that are held, less any that only closed the reasoning or opened the answer."""
        held, self._held = self._held, []
        spelt = b"".join(token.piece for token in held)
        if self._texts or spelt.startswith(text.encode()):
            return held
        start, ends = spelt.rfind(text.encode()), accumulate(len(token.piece) for token in held)
        return [token for token, end in zip(held, ends, strict=True) if end > start]
