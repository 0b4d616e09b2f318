"""The worker's main loop: answer requests until the parent goes or the engine fails."""

import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from elbowroom.diagnostics.evidence import Stage
from elbowroom.errors import UserError
from elbowroom.ipc import process
from elbowroom.ipc.channel import Channel
from elbowroom.ipc.launch import FAULT_STATUS, FORGET_LINE
from elbowroom.ipc.protocol import Answer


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
