"""Replies in OpenAI's shapes, whole or in chunks."""

import json
import time
from collections.abc import Mapping
from uuid import uuid4

from starlette.responses import Response

from elbowroom import __version__
from elbowroom.chat.events import Done
from elbowroom.server.errors import ApiError
from elbowroom.server.model_registry import ServedModel

Json = dict[str, object]


def json_response(
    content: Json, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    # In ASCII, since a file's name need not be Unicode.
    return Response(json.dumps(content), status, headers, "application/json")


def error_response(error: ApiError) -> Response:
    return json_response(error.body(), error.status, error.headers())


def model_entry(model: ServedModel) -> Json:
    return {"id": model.name, "object": "model", "created": model.created, "owned_by": "elbowroom"}


class CompletionShape:
    """`echoed` opens the text."""

    _PREFIX, _WHOLE, _CHUNK = "cmpl", "text_completion", "text_completion"

    def __init__(self, model: str, with_usage: bool, echoed: str = "") -> None:
        self._with_usage, self._echoed = with_usage, echoed
        identity = f"{self._PREFIX}-{uuid4().hex}"
        self._common = {"id": identity, "created": int(time.time()), "model": model}
        self._common["system_fingerprint"] = f"elbowroom-{__version__}"

    def whole(self, text: str, reasoning: str, done: Done) -> Json:
        choice = _choice(self._said(text, reasoning), done.finish)
        return {**self._common, "object": self._WHOLE, "choices": [choice], "usage": _usage(done)}

    def opening(self) -> list[Json]:
        return self.more(self._echoed, "")

    def more(self, text: str, reasoning: str) -> list[Json]:
        return [self._chunk(self._added(text, reasoning))] if text or reasoning else []

    def closing(self, done: Done) -> list[Json]:
        last = self._chunk(self._added("", ""), done.finish)
        counts = {**last, "choices": [], "usage": _usage(done)}
        return [last, counts] if self._with_usage else [last]

    def _said(self, text: str, reasoning: str) -> Json:
        return {"text": self._echoed + text}

    def _added(self, text: str, reasoning: str) -> Json:
        return {"text": text}

    def _chunk(self, content: Json, finish: str | None = None) -> Json:
        chunk: Json = {**self._common, "object": self._CHUNK, "choices": [_choice(content, finish)]}
        return chunk | {"usage": None} if self._with_usage else chunk


class ChatShape(CompletionShape):
    _PREFIX, _WHOLE, _CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def opening(self) -> list[Json]:
        return [self._chunk({"delta": {"role": "assistant", "content": ""}})]

    def _said(self, text: str, reasoning: str) -> Json:
        message = {"role": "assistant", "content": text, "refusal": None}
        return {"message": message | ({"reasoning_content": reasoning} if reasoning else {})}

    def _added(self, text: str, reasoning: str) -> Json:
        parts = {"reasoning_content": reasoning, "content": text}
        return {"delta": {name: part for name, part in parts.items() if part}}


def _choice(content: Json, finish: str | None) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish}


def _usage(done: Done) -> Json:
    return {
        "prompt_tokens": done.prompt_tokens,
        "completion_tokens": done.reply_tokens,
        "total_tokens": done.prompt_tokens + done.reply_tokens,
        "prompt_tokens_details": {"cached_tokens": done.cached_tokens},
    }
