"""Choose between the worker, the window and the command line before any heavy import."""

import sys

from elbowroom.engine.launch import WORKER_FLAG


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == [WORKER_FLAG]:
        from elbowroom.engine.worker.loop import serve

        serve()
    elif not arguments:
        from elbowroom.ui.application import open_window

        sys.exit(open_window(None))
    else:
        from elbowroom.cli.application import run

        sys.exit(run(arguments))
