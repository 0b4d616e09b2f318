"""Tell which API a request speaks, before its body is read, and refuse it in that API's shape."""

from collections.abc import Callable
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Scope

from elbowroom.server.anthropic import writer as anthropic
from elbowroom.server.errors import ApiError
from elbowroom.server.ollama import writer as ollama
from elbowroom.server.openai import chat_writer as openai
from elbowroom.server.reply_writer import Json
from elbowroom.server.streaming import json_response, record_of


@dataclass(frozen=True)
class Dialect:
    error_body: Callable[[ApiError], Json]
    key_header: str = ""  # besides `Authorization`


OPENAI = Dialect(openai.error_body)
ANTHROPIC = Dialect(anthropic.error_body, "x-api-key")
OLLAMA = Dialect(ollama.error_body)


def dialect_of(scope: Scope) -> Dialect:
    path = scope["path"].removeprefix("/v1")
    if path.startswith("/api/"):
        return OLLAMA
    asks_for_models = path.startswith("/models") and "anthropic-version" in Headers(scope=scope)
    return ANTHROPIC if asks_for_models or path.startswith("/messages") else OPENAI


def error_response(scope: Scope, error: ApiError) -> Response:
    record_of(scope).error = error.summary
    return json_response(dialect_of(scope).error_body(error), error.status, error.headers())
