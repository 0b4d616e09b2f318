"""A response, and the events that build it. Each part of a reply is one output item."""

import time
from collections.abc import Iterator, Mapping
from itertools import count
from uuid import uuid4

from elbowroom.chat.events import Done
from elbowroom.chat.messages import Part, ReasoningPart, ToolCall
from elbowroom.server.errors import ApiError
from elbowroom.server.reply_writer import Json, Logprobs, ReplyWriter, arguments_of, logprob_json

CUSTOM_INPUT = "input"  # the one argument of the function that stands for a custom tool

_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_STREAMED = {
    "message": "output_text",
    "reasoning": "reasoning_text",
    "function_call": "function_call_arguments",
    "custom_tool_call": "custom_tool_call_input",
}


class ResponsesWriter(ReplyWriter):
    """`calls` has the type, name and namespace by which the client knows each tool."""

    def __init__(self, model: str, echoed: Json, calls: Mapping[str, Json]) -> None:
        super().__init__(model)
        self._calls, self._numbers = calls, count()
        self._output: list[Json] = []
        self._item: Json = {}
        self._logprobs: list[Json] = []
        self._response = echoed | {
            "id": f"resp_{uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "store": False,
            **dict.fromkeys(("error", "incomplete_details", "previous_response_id", "usage")),
        }

    def whole(self) -> Json:
        return self._response | {"output": list(self._output)}

    def began(self) -> Iterator[Json]:
        yield self._event("created", response=self.whole())
        yield self._event("in_progress", response=self.whole())

    def opened(self, part: Part) -> Iterator[Json]:
        item: Json = {"type": "message", "role": "assistant", "content": []}
        if isinstance(part, ToolCall):
            item = {**self._calls[part.name], "call_id": part.id}
            item["arguments" if item["type"] == "function_call" else "input"] = ""
        elif isinstance(part, ReasoningPart):
            item = {"type": "reasoning", "summary": [], "content": []}
        item |= {"id": f"{_PREFIXES[item['type']]}_{uuid4().hex}", "status": "in_progress"}
        self._item, self._logprobs = item, []
        yield self._event("output_item.added", output_index=len(self._output), item=item)
        if "content" in item:
            yield self._item_event("content_part.added", part=self._content(""))

    def added(self, delta: Part, logprobs: Logprobs) -> Iterator[Json]:
        if self._item["type"] != "custom_tool_call":  # whose text is still inside JSON
            new = list(map(logprob_json, logprobs))
            self._logprobs += new
            yield self._text_event("delta", new, delta=delta.text)

    def closed(self, part: Part) -> Iterator[Json]:
        is_cut = self.replies[-1].done.finish == "length"
        if is_cut and isinstance(part, ToolCall):  # the limit may have come just after it
            is_cut = arguments_of(part) is None
        filled: Json = {"arguments": part.text}
        if not isinstance(part, ToolCall):
            filled = {"content": [self._content(part.text)]}
            yield self._text_event("done", self._logprobs, text=part.text)
            yield self._item_event("content_part.done", part=self._content(part.text))
        elif self._item["type"] == "function_call":
            yield self._text_event("done", [], name=self._item["name"], **filled)
        else:
            filled = {"input": (arguments_of(part) or {}).get(CUSTOM_INPUT, "")}
            yield self._text_event("delta", [], delta=filled["input"])
            yield self._text_event("done", [], **filled)
        item = self._item | filled | {"status": "incomplete" if is_cut else "completed"}
        yield self._event("output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)

    def ended(self, done: Done) -> Iterator[Json]:
        status = "incomplete" if done.finish == "length" else "completed"
        self._response["status"] = status
        if done.finish == "length":
            self._response["incomplete_details"] = {"reason": "max_output_tokens"}
        self._response["usage"] = {
            "input_tokens": done.prompt_tokens,
            "input_tokens_details": {"cached_tokens": done.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": done.reply_tokens,
            "output_tokens_details": {"reasoning_tokens": done.reasoning_tokens},
            "total_tokens": done.prompt_tokens + done.reply_tokens,
        }
        yield self._event(status, response=self.whole())

    def failed(self, error: ApiError) -> Json:
        failure = {"status": "failed", "error": {"code": "server_error", "message": error.message}}
        return self._event("failed", response=self.whole() | failure)

    def heartbeat(self) -> str:
        """An event, since a comment does not reset the clock of every client."""
        return self.framed(self._event("in_progress", response=self.whole()))

    def _content(self, text: str) -> Json:
        content: Json = {"type": _STREAMED[self._item["type"]], "text": text}
        if self._item["type"] == "message":
            content |= {"annotations": [], "logprobs": list(self._logprobs)}
        return content

    def _text_event(self, step: str, logprobs: list[Json], **fields: object) -> Json:
        if self._item["type"] == "message":
            fields["logprobs"] = logprobs
        return self._item_event(f"{_STREAMED[self._item['type']]}.{step}", **fields)

    def _item_event(self, kind: str, /, **fields: object) -> Json:
        if "content" in self._item:
            fields["content_index"] = 0
        return self._event(kind, item_id=self._item["id"], output_index=len(self._output), **fields)

    def _event(self, kind: str, /, **fields: object) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}
