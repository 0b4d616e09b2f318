"""The worker's end of the pipes to its supervisor."""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, NoReturn

from elbowroom.ipc import process
from elbowroom.ipc.protocol import Stop, WorkerRequest
from elbowroom.progress import Cancel


class Channel:
    def __init__(self) -> None:
        self._incoming = os.fdopen(os.dup(0), "rb")
        self._outgoing = os.fdopen(os.dup(1), "wb")
        # Whatever a library prints must not land among the messages.
        os.dup2(2, 1)
        # On Windows, a library that looks at standard input as it loads would wait for our read.
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        # A windowed bundle starts with no Python streams.
        sys.stdout = sys.stderr = os.fdopen(2, "w", 1, "utf-8", "replace", closefd=False)
        self._requests = SimpleQueue[tuple[WorkerRequest[Any], Cancel]]()
        Thread(target=self._listen, daemon=True).start()

    def requests(self) -> Iterator[tuple[WorkerRequest[Any], Cancel]]:
        while True:
            yield self._requests.get()

    def send(self, message: object) -> None:
        try:
            self._outgoing.write(pickle.dumps(message))
            self._outgoing.flush()
        except OSError:
            process.end(0)

    def _listen(self) -> NoReturn:
        """The pipe closes however the parent ends, and the worker ends with it."""
        cancel = Cancel()
        with suppress(Exception):
            while True:
                message = pickle.load(self._incoming)
                if isinstance(message, Stop):
                    cancel.set()
                else:
                    cancel = Cancel()
                    self._requests.put((message, cancel))
        process.end(0)
