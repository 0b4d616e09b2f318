"""Carry out the hardware check's requests."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from elbowroom.ipc.protocol import CheckRequest, ReadLogits
from elbowroom.progress import Cancel

if TYPE_CHECKING:
    from elbowroom.worker.check.devices import Devices
    from elbowroom.worker.inference.generate import TokenGenerator


class Checks:
    """Every worker has one, so it imports nothing until it is asked."""

    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        self._devices: Devices | None = None

    def handle(
        self, request: CheckRequest[Any], generator: "TokenGenerator | None", cancel: Cancel
    ) -> object:
        if isinstance(request, ReadLogits) and generator:
            from elbowroom.worker.check.logits import read_logits

            return read_logits(generator.kv_cache, generator.tokenizer, cancel)
        if self._devices is None:
            # NumPy would reserve memory for a thread on every core, and multiplies nothing here.
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
            from elbowroom.ipc.check_protocol import Reach
            from elbowroom.worker.check import devices

            assert isinstance(request, Reach)
            self._devices = devices.Devices(request, self._send)
        return self._devices.handle(request)
