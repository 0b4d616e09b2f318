"""A message, and the events that build it. Each part of a reply is one content block."""

from collections.abc import Collection, Iterator
from uuid import uuid4

from elbowroom.chat.events import Done
from elbowroom.chat.messages import Part, ReasoningPart, ToolCall
from elbowroom.server.errors import ApiError
from elbowroom.server.reply_writer import Json, Logprobs, ReplyWriter, arguments_of

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_STOP_REASONS = {"length": "max_tokens", "tool_calls": "tool_use"}
_SIGNATURE = "unsigned"  # some clients send a thinking block back only if it has one


def error_body(error: ApiError) -> Json:
    usual = "api_error" if error.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(error.status, usual)
    fields = {"type": kind, "message": error.message, "details": {"error_code": error.code}}
    return {"type": "error", "error": fields}


class MessageWriter(ReplyWriter):
    def __init__(self, model: str, stop_sequences: Collection[str]) -> None:
        super().__init__(model)
        self._stop_sequences = stop_sequences
        self._common = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant"}

    def whole(self) -> Json:
        """A call that was cut short is left out, so that nobody runs it."""
        (reply,) = self.replies
        blocks = [block for block in map(_block, reply.parts) if block.get("input", {}) is not None]
        return self._message(blocks, _usage(reply.done)) | self._stop(reply.done)

    def began(self) -> Iterator[Json]:
        usage = _usage(Done("stop", self.replies[-1].prompt_tokens))
        yield {"type": "message_start", "message": self._message([], usage)}

    def opened(self, part: Part) -> Iterator[Json]:
        block = _block(part)
        empty: Json = {"input": {}, "signature": ""}
        started = {name: empty.get(name, value) for name, value in block.items()}
        yield self._block_event("start", content_block=started)

    def added(self, delta: Part, logprobs: Logprobs) -> Iterator[Json]:
        kind, field = "text_delta", "text"
        if isinstance(delta, ToolCall):
            kind, field = "input_json_delta", "partial_json"
        elif isinstance(delta, ReasoningPart):
            kind, field = "thinking_delta", "thinking"
        yield self._block_event("delta", delta={"type": kind, field: delta.text})

    def closed(self, part: Part) -> Iterator[Json]:
        if isinstance(part, ReasoningPart):
            signed = {"type": "signature_delta", "signature": _SIGNATURE}
            yield self._block_event("delta", delta=signed)
        yield self._block_event("stop")

    def ended(self, done: Done) -> Iterator[Json]:
        yield {"type": "message_delta", "delta": self._stop(done), "usage": _usage(done)}
        yield {"type": "message_stop"}

    def failed(self, error: ApiError) -> Json:
        return error_body(error)

    def heartbeat(self) -> str:
        return self.framed({"type": "ping"})

    def _message(self, content: list[Json], usage: Json) -> Json:
        said = {"model": self.model, "content": content, "usage": usage}
        return {**self._common, **said, "stop_reason": None, "stop_sequence": None}

    def _stop(self, done: Done) -> Json:
        if done.stop_string and done.stop_string in self._stop_sequences:
            return {"stop_reason": "stop_sequence", "stop_sequence": done.stop_string}
        return {"stop_reason": _STOP_REASONS.get(done.finish, "end_turn"), "stop_sequence": None}

    def _block_event(self, step: str, **fields: object) -> Json:
        return {"type": f"content_block_{step}", "index": len(self.replies[-1].parts), **fields}


def _block(part: Part) -> Json:
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments_of(part)}
    if isinstance(part, ReasoningPart):
        return {"type": "thinking", "thinking": part.text, "signature": _SIGNATURE}
    return {"type": "text", "text": part.text}


def _usage(done: Done) -> Json:
    """Here the input does not include what was cached."""
    return {
        "input_tokens": done.prompt_tokens - done.cached_tokens,
        "cache_read_input_tokens": done.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": done.reply_tokens,
    }
