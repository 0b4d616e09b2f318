"""The worker's main loop: answer requests from its pipes until the parent goes or it fails."""

import pickle
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, NoReturn

from elbowroom.child_processes import take_pipes, write_message
from elbowroom.diagnostics.evidence import Stage
from elbowroom.errors import UserError
from elbowroom.ipc import process
from elbowroom.ipc.launch import FAULT_STATUS, FORGET_LINE
from elbowroom.ipc.protocol import Answer, Stop, WorkerRequest
from elbowroom.progress import Cancel


def serve() -> NoReturn:
    channel = Channel()
    process.prepare()
    dispatcher = None
    try:
        # After the channel, so that an engine that cannot be loaded is reported like any fault.
        try:
            from elbowroom.worker.dispatch import Dispatcher
        except UserError as error:  # it is of another release
            for _ in channel.requests():
                channel.send(error)

        dispatcher = Dispatcher(channel.send)
        for request, cancel in channel.requests():
            outcome: Answer | UserError
            try:
                outcome = Answer(dispatcher.handle(request, cancel))
            except UserError as error:
                outcome = error
            print(f"\n{FORGET_LINE}", file=sys.stderr)
            channel.send(Stage(dispatcher.next_step))
            channel.send(outcome)
            dispatcher.after_answer()
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1].name
        print(f"{type(error).__name__} in {place}: {error}", file=sys.stderr)
        if dispatcher:
            with suppress(Exception):
                dispatcher.report_failure()
    process.end(FAULT_STATUS)


class Channel:
    def __init__(self) -> None:
        self._incoming, self._outgoing = take_pipes()
        self._requests = SimpleQueue[tuple[int, WorkerRequest[Any]]]()
        self._cancels: dict[int, Cancel] = {}
        self._id = 0  # of the request that is being answered
        Thread(target=self._listen, daemon=True).start()

    def requests(self) -> Iterator[tuple[WorkerRequest[Any], Cancel]]:
        while True:
            self._id, request = self._requests.get()
            yield request, self._cancels[self._id]
            del self._cancels[self._id]

    def send(self, message: object) -> None:
        try:
            write_message(self._outgoing, (self._id, message))
        except OSError:
            process.end(0)

    def _listen(self) -> NoReturn:
        """The pipe closes however the parent ends, and the worker ends with it."""
        with suppress(Exception):
            while True:
                request_id, message = pickle.load(self._incoming)
                if not isinstance(message, Stop):
                    self._cancels[request_id] = Cancel()
                    self._requests.put((request_id, message))
                elif cancel := self._cancels.get(request_id):
                    cancel.set()
        process.end(0)
