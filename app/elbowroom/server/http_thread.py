"""uvicorn, on a thread of its own. Importing this takes longer than opening the window."""

import asyncio
import socket
from threading import Thread

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from elbowroom.server.guard import Guard
from elbowroom.server.model_registry import ModelRegistry
from elbowroom.server.options import ServerOptions
from elbowroom.server.request_queue import RequestQueue
from elbowroom.server.routes import application

_KEEP_ALIVE_S = 75  # longer than clients keep a connection, so that none sends into a closing one
_CLOSING_WAIT_S = 1


class HttpThread:
    def __init__(
        self,
        listener: socket.socket,
        options: ServerOptions,
        registry: ModelRegistry,
        queue: RequestQueue,
    ) -> None:
        config = uvicorn.Config(
            Guard(application(registry, queue), options),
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
