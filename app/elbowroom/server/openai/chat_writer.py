"""Chat completions and plain completions, whole or in chunks."""

import time
from abc import abstractmethod
from collections.abc import Iterator
from itertools import accumulate
from uuid import uuid4

from elbowroom import __version__
from elbowroom.chat.events import Done
from elbowroom.chat.messages import Part, ReasoningPart, TextPart, ToolCall, text_of
from elbowroom.server.errors import ApiError
from elbowroom.server.reply_writer import Json, Logprobs, ReplyWriter, logprob_json

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(error: ApiError) -> Json:
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(error.status, usual)
    fields = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    return {"error": fields}


class _ChoiceWriter(ReplyWriter):
    """`n` replies follow each prompt."""

    END = "data: [DONE]\n\n"
    _PREFIX = _WHOLE = _CHUNK = ""

    def __init__(self, model: str, n: int, with_usage: bool, has_logprobs: bool) -> None:
        super().__init__(model)
        self._n, self._with_usage, self._has_logprobs = n, with_usage, has_logprobs
        self._common = {
            "id": f"{self._PREFIX}-{uuid4().hex}",
            "created": int(time.time()),
            "model": model,
            "system_fingerprint": f"elbowroom-{__version__}",
        }

    def whole(self) -> Json:
        choices = [
            {"index": index, **self._said(index), "finish_reason": reply.done.finish}
            for index, reply in enumerate(self.replies)
        ]
        return {**self._common, "object": self._WHOLE, "choices": choices, "usage": self._usage()}

    def finished(self) -> Iterator[Json]:
        if self._with_usage:
            yield {**self._common, "object": self._CHUNK, "choices": [], "usage": self._usage()}

    def failed(self, error: ApiError) -> Json:
        return error_body(error)

    def heartbeat(self) -> str:
        return ": working\n\n"

    @abstractmethod
    def _said(self, index: int) -> Json: ...

    def _chunk(
        self, content: Json, logprobs: Json | None = None, finish: str | None = None
    ) -> Json:
        choice = {"index": len(self.replies) - 1, **content}
        choice |= {"logprobs": logprobs, "finish_reason": finish}
        chunk = {**self._common, "object": self._CHUNK, "choices": [choice]}
        return chunk | {"usage": None} if self._with_usage else chunk

    def _usage(self) -> Json:
        """Each prompt counts once, however many replies it has."""
        every = [reply.done for reply in self.replies]
        prompt = sum(done.prompt_tokens for done in every[:: self._n])
        written = sum(done.reply_tokens for done in every)
        cached = sum(done.cached_tokens for done in every[:: self._n])
        reasoning = sum(done.reasoning_tokens for done in every)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }


class ChatWriter(_ChoiceWriter):
    _PREFIX, _WHOLE, _CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def began(self) -> Iterator[Json]:
        yield self._chunk({"delta": {"role": "assistant", "content": None}})

    def opened(self, part: Part) -> Iterator[Json]:
        if isinstance(part, ToolCall):
            yield self._call_chunk(_call(part))

    def added(self, delta: Part, logprobs: Logprobs) -> Iterator[Json]:
        if isinstance(delta, ToolCall):
            yield self._call_chunk({"function": {"arguments": delta.text}})
        elif isinstance(delta, ReasoningPart):
            yield self._chunk({"delta": {"reasoning_content": delta.text}})
        else:
            yield self._chunk({"delta": {"content": delta.text}}, self._logprobs(logprobs))

    def ended(self, done: Done) -> Iterator[Json]:
        if all(isinstance(part, ReasoningPart) for part in self.replies[-1].parts):
            yield self._chunk({"delta": {"content": ""}})  # only calls make it null
        yield self._chunk({"delta": {}}, finish=done.finish)

    def _call_chunk(self, call: Json) -> Json:
        return self._chunk(
            {"delta": {"tool_calls": [{"index": len(self.replies[-1].calls), **call}]}}
        )

    def _said(self, index: int) -> Json:
        reply = self.replies[index]
        text = text_of(reply.parts, TextPart)
        message: Json = {"role": "assistant", "content": text, "refusal": None}
        if reasoning := text_of(reply.parts, ReasoningPart):
            message["reasoning_content"] = reasoning
        if reply.calls:
            message |= {"content": text or None, "tool_calls": list(map(_call, reply.calls))}
        return {"message": message, "logprobs": self._logprobs(reply.logprobs)}

    def _logprobs(self, tokens: Logprobs) -> Json | None:
        content = list(map(logprob_json, tokens))
        return {"content": content, "refusal": None} if self._has_logprobs else None


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.text}
    return {"id": call.id, "type": "function", "function": function}


class CompletionWriter(_ChoiceWriter):
    _PREFIX, _WHOLE, _CHUNK = "cmpl", "text_completion", "text_completion"

    def __init__(
        self, model: str, n: int, with_usage: bool, logprobs: bool, prompts: list[str], echo: bool
    ) -> None:
        super().__init__(model, n, with_usage, logprobs)
        self._prompts, self._echo = [prompt for prompt in prompts for _ in range(n)], echo
        self._offset = 0

    def began(self) -> Iterator[Json]:
        prompt = self._prompts[len(self.replies) - 1]
        self._offset = len(prompt)
        if self._echo:
            yield self._chunk({"text": prompt})

    def added(self, delta: Part, logprobs: Logprobs) -> Iterator[Json]:
        yield self._chunk({"text": delta.text}, self._logprobs(logprobs, self._offset))
        self._offset += len(delta.text)

    def ended(self, done: Done) -> Iterator[Json]:
        yield self._chunk({"text": ""}, finish=done.finish)

    def _said(self, index: int) -> Json:
        reply, prompt = self.replies[index], self._prompts[index]
        text = (prompt if self._echo else "") + text_of(reply.parts, TextPart)
        return {"text": text, "logprobs": self._logprobs(reply.logprobs, len(prompt))}

    def _logprobs(self, tokens: Logprobs, offset: int) -> Json | None:
        if not self._has_logprobs:
            return None
        # A character counts for the token that holds its first byte.
        lengths = (sum(byte & 0xC0 != 0x80 for byte in token.piece) for token in tokens)
        return {
            "tokens": [token.text for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [{t.text: t.logprob for t in (*token.top, token)} for token in tokens],
            "text_offset": list(accumulate(lengths, initial=offset))[:-1],
        }
