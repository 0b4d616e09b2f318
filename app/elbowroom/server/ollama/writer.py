"""Replies as lines of JSON. A tool call is sent once it is whole."""

import json
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from elbowroom.chat.events import Done
from elbowroom.chat.messages import Part, ReasoningPart, TextPart, ToolCall, text_of
from elbowroom.server.errors import ApiError
from elbowroom.server.reply_writer import Json, Logprobs, ReplyWriter, arguments_of, logprob_json


def error_body(error: ApiError) -> Json:
    return {"error": error.message}


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


class OllamaWriter(ReplyWriter):
    MEDIA_TYPE = "application/x-ndjson"

    def __init__(self, model: str, is_chat: bool) -> None:
        super().__init__(model)
        self._is_chat = is_chat
        self._asked = self._loaded = time.perf_counter()

    def whole(self) -> Json:
        if not self.replies:
            return self.without_reply("load")
        (reply,) = self.replies
        return self._line(reply.parts, reply.logprobs) | self._counts(reply.done)

    def without_reply(self, reason: str) -> Json:
        return self._line() | {"done": True, "done_reason": reason}

    def began(self) -> tuple[()]:
        self._loaded = time.perf_counter()
        return ()

    def added(self, delta: Part, logprobs: Logprobs) -> Iterator[Json]:
        if not isinstance(delta, ToolCall):
            yield self._line([delta], logprobs)

    def closed(self, part: Part) -> Iterator[Json]:
        if isinstance(part, ToolCall):
            yield self._line([part], first_call=len(self.replies[-1].calls))

    def ended(self, done: Done) -> Iterator[Json]:
        yield self._line() | self._counts(done)

    def failed(self, error: ApiError) -> Json:
        return error_body(error)

    def heartbeat(self) -> str:
        return self.framed(self._line())

    def framed(self, event: Json) -> str:
        return f"{json.dumps(event)}\n"

    def _line(
        self, parts: Sequence[Part] = (), logprobs: Logprobs | None = None, first_call: int = 0
    ) -> Json:
        """A call that was cut short is left out, so that nobody runs it."""
        text = text_of(parts, TextPart)
        calls = [
            {"id": call.id, "function": {"index": at, "name": call.name, "arguments": arguments}}
            for at, call in enumerate((p for p in parts if isinstance(p, ToolCall)), first_call)
            if (arguments := arguments_of(call)) is not None
        ]
        optional = {"thinking": text_of(parts, ReasoningPart), "tool_calls": calls}
        said: Json = {name: value for name, value in optional.items() if value}
        if self._is_chat:
            said = {"message": {"role": "assistant", "content": text, **said}}
        else:
            said["response"] = text
        if logprobs:
            said["logprobs"] = list(map(logprob_json, logprobs))
        return {"model": self.model, "created_at": timestamp(time.time()), **said, "done": False}

    def _counts(self, done: Done) -> Json:
        seconds = {
            "total_duration": time.perf_counter() - self._asked,
            "load_duration": self._loaded - self._asked,
            "prompt_eval_duration": done.first_token_s,
            # Clients divide the count by this.
            "eval_duration": done.reply_tokens / done.tokens_per_s if done.tokens_per_s else 0,
        }
        return {
            "done": True,
            "done_reason": "length" if done.finish == "length" else "stop",
            "prompt_eval_count": done.prompt_tokens,
            "eval_count": done.reply_tokens,
            **{name: max(1, round(value * 1e9)) for name, value in seconds.items()},
        }
