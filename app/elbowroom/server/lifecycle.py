"""The server as a front end holds it: a port, then its threads, until it is closed."""

import errno
import os
import socket
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from threading import Thread

from elbowroom.errors import UserError
from elbowroom.runtime import Runtime
from elbowroom.server.activity import OnActivity
from elbowroom.server.model_registry import ModelRegistry
from elbowroom.server.options import ServerOptions
from elbowroom.server.request_queue import RequestQueue


class Server(AbstractContextManager["Server"]):
    """Takes its port at once, or raises `UserError`. Clients wait there until `start`."""

    def __init__(self, options: ServerOptions) -> None:
        self._options = options
        self._open = ExitStack()
        self._socket = self._open.enter_context(_listen(options))
        self.url = options.url(self._socket.getsockname()[1])

    def __exit__(self, *_: object) -> None:
        self.close()

    def prepare(self) -> None:
        """Import the web libraries while the caller waits for something else."""
        importing = Thread(
            target=import_module, args=["elbowroom.server.http_thread"], name="imports"
        )
        importing.start()
        self._open.callback(importing.join)

    def start(self, runtime: Runtime, registry: ModelRegistry, on_activity: OnActivity) -> None:
        """`on_activity` is called from another thread."""
        from elbowroom.server.http_thread import HttpThread
        from elbowroom.server.service import Service

        registry.models()  # so that the first request need not search the disk
        queue = RequestQueue(runtime, self._options.idle_minutes * 60, on_activity)
        try:
            service = Service(runtime, registry, queue)
            self._open.callback(HttpThread(self._socket, self._options, service, on_activity).close)
        finally:
            self._open.callback(queue.close)  # first, so that every client is told

    def close(self) -> None:
        """Every request that is under way gets an error, and the server's models are unloaded."""
        self._open.close()


def _listen(options: ServerOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.address else socket.AF_INET
    try:
        made = socket.create_server((options.address, options.port), family=family)
    except OSError as error:
        place = f"{options.address}, port {options.port}"
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Another program listens on {place}.", "Use another port.") from None
        reason = os.strerror(error.errno or 0)
        raise UserError(f"The server cannot listen on {place}: {reason}.") from None
    # asyncio sends small writes at once only on a socket that names its protocol.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, made.detach())
