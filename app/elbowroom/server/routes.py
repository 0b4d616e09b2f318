"""The endpoints."""

import asyncio
from functools import partial

from fastapi import APIRouter, FastAPI, Request, Response
from starlette.exceptions import HTTPException

from elbowroom.errors import UserError
from elbowroom.server.body_limits import BodyReader
from elbowroom.server.errors import ApiError, api_error, not_offered
from elbowroom.server.model_registry import ModelRegistry
from elbowroom.server.openai.bodies import ChatBody, CompletionBody
from elbowroom.server.openai.responses import (
    ChatShape,
    CompletionShape,
    error_response,
    json_response,
    model_entry,
)
from elbowroom.server.openai.translation import generation_request
from elbowroom.server.request_queue import RequestQueue
from elbowroom.server.streaming import ReplyResponse
from elbowroom.settings import LoadSettings


def application(registry: ModelRegistry, queue: RequestQueue) -> FastAPI:
    router, arrivals = APIRouter(), BodyReader(queue)

    def answer(kind: type[ChatBody | CompletionBody], content: bytes) -> ReplyResponse:
        body = kind.read(content)
        model = registry.find(body.model)
        values = registry.values(model.path)
        request = generation_request(body, values)
        with_usage = bool(body.stream_options.include_usage)
        shape: CompletionShape = ChatShape(model.name, with_usage)
        if isinstance(body, CompletionBody):
            shape = CompletionShape(model.name, with_usage, body.prompt[0] if body.echo else "")
        return ReplyResponse(queue, (model, LoadSettings.of(values), request), shape, body.stream)

    @router.post("/chat/completions")
    async def chat(request: Request) -> Response:
        return await arrivals.read(request, partial(answer, ChatBody))

    @router.post("/completions")
    async def complete(request: Request) -> Response:
        return await arrivals.read(request, partial(answer, CompletionBody))

    @router.get("/models")
    async def models() -> Response:
        found = await asyncio.to_thread(registry.models)
        return json_response({"object": "list", "data": list(map(model_entry, found))})

    @router.get("/models/{name:path}")
    async def model(name: str) -> Response:
        return json_response(model_entry(await asyncio.to_thread(registry.find, name)))

    @router.post("/embeddings")
    async def embeddings() -> Response:
        raise not_offered("embeddings", None)

    @router.get("/health")
    async def health() -> Response:
        return json_response({"status": "ok"})

    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        # The environment could otherwise send records of requests to another machine.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for prefix in ("/v1", ""):  # programs differ on whether a base URL includes it
        app.include_router(router, prefix=prefix)
    for kind in (ApiError, UserError, HTTPException, Exception):
        app.add_exception_handler(kind, _failed)
    return app


async def _failed(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = (
            f"There is no {request.method} {request.url.path[:200]}. Elbowroom has GET /v1/models, "
            "POST /v1/chat/completions and POST /v1/completions."
        )
        error = ApiError(error.status_code, message, "unknown_url")
    return error_response(api_error(error))
