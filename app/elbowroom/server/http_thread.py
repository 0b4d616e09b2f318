"""The web application, and uvicorn on a thread of its own. Slow to import."""

import asyncio
import socket
from threading import Thread

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from elbowroom.errors import UserError
from elbowroom.server.activity import OnActivity, RequestRecord
from elbowroom.server.anthropic import routes as anthropic
from elbowroom.server.dialects import ANTHROPIC, dialect_of, error_response
from elbowroom.server.errors import ApiError, api_error
from elbowroom.server.guard import Guard
from elbowroom.server.ollama import routes as ollama
from elbowroom.server.openai import routes as openai
from elbowroom.server.options import ServerOptions
from elbowroom.server.service import Service
from elbowroom.server.streaming import json_response

_KEEP_ALIVE_S = 75  # longer than clients keep a connection, so that none sends into a closing one
_CLOSING_WAIT_S = 1


class HttpThread:
    def __init__(
        self,
        listener: socket.socket,
        options: ServerOptions,
        service: Service,
        on_activity: OnActivity,
    ) -> None:
        config = uvicorn.Config(
            application(service, options, on_activity),
            http=H11Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",  # its lines could quote a request
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_CLOSING_WAIT_S,
        )
        self._server = server = uvicorn.Server(config)
        self._thread = Thread(
            target=lambda: asyncio.run(server.serve([listener])), name="server", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()


def application(service: Service, options: ServerOptions, on_activity: OnActivity) -> ASGIApp:
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        # The environment could otherwise send records of requests to another machine.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )

    async def health(_: Request) -> Response:
        return json_response({"status": "ok"})

    async def models(request: Request) -> Response:
        """The one path that two dialects share."""
        shapes = anthropic if dialect_of(request.scope) is ANTHROPIC else openai
        if name := request.path_params.get("name"):
            return json_response(shapes.model_entry(await service.model(name)))
        return json_response(shapes.model_list(await service.models()))

    app.add_route("/", health)
    for prefix in ("/v1", ""):  # programs differ on whether a base URL includes it
        app.add_route(f"{prefix}/health", health)
        app.add_route(f"{prefix}/models", models)
        app.add_route(f"{prefix}/models/{{name:path}}", models)
        for path, endpoint in (openai.posts(service) | anthropic.posts(service)).items():
            app.add_route(prefix + path, endpoint, ["POST"])
    app.router.routes += ollama.routes(service)
    for kind in (ApiError, UserError, HTTPException, Exception):
        app.add_exception_handler(kind, _failed)
    return _recorded(Guard(app, options), on_activity)


def _recorded(app: ASGIApp, on_activity: OnActivity) -> ASGIApp:
    """Lists and health checks that succeed are left out: clients repeat them without end."""

    async def recording(scope: Scope, receive: Receive, send: Send) -> None:
        client = Headers(scope=scope).get("user-agent", "").partition(" ")[0]
        record = scope["record"] = RequestRecord(client[:60], scope["path"][:80])

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.status = message["status"]
            await send(message)

        try:
            await app(scope, receive, noting)
        finally:
            if record.model or record.error:
                on_activity(record)

    return recording


async def _failed(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = (
            f"There is no {request.method} {request.url.path[:200]}. To chat, POST to "
            "/v1/chat/completions, /v1/responses, /v1/messages or /api/chat."
        )
        error = ApiError(error.status_code, message, "unknown_url")
    return error_response(request.scope, api_error(error))
