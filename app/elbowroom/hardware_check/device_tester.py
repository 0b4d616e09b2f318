"""Run one device's tests in a worker of its own, so that a crash can be blamed on it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from elbowroom.diagnostics.hardware_findings import ALONE, CheckRun, DeviceTest, Mismatch, Symptom
from elbowroom.diagnostics.report import EngineFailure, Report
from elbowroom.errors import UserError
from elbowroom.hardware_check.results import DeviceResult
from elbowroom.ipc.check_protocol import Attempt, Fill, Reach, Reached, ReadFacts
from elbowroom.ipc.protocol import WorkerRequest
from elbowroom.progress import Cancel
from elbowroom.runtime.supervisor import Worker

T = TypeVar("T")


class DeviceTester:
    """One thread at a time may use it. Any may read `results`."""

    def __init__(self, worker: Worker, request: Reach, stop: Cancel) -> None:
        self._worker, self._request, self._stop = worker, request, stop
        self.reached: tuple[Reached, ...] = ()
        self.results = [DeviceResult("", request.remote or "", remote=request.remote)]

    @property
    def positions(self) -> list[int]:
        """Of the devices that can still be tested."""
        return [position for position, result in enumerate(self.results) if not result.problem]

    def reach(self) -> None:
        try:
            self.reached = self._worker.ask(self._request, cancel=self._stop)
        except UserError as error:
            self.give_up(0, str(error))
            self._worker.close()
            return
        if not self.reached:
            self.give_up(0, "It shares no device.")
            return
        self.results = [
            replace(
                self.results[0],
                name=reached.device.name,
                backend=reached.device.backend,
                facts=reached.facts,
                cache_bytes=reached.cache_bytes,
            )
            for reached in self.reached
        ]

    def fill(self, position: int, size: int, seconds: float) -> None:
        if weights := self._test(position, Fill(position, size, seconds), (DeviceTest.LOADING,)):
            self._update(position, weight_bytes=weights)

    def iterate(self, position: int) -> None:
        self._test(position, Attempt(position, ALONE), ALONE)
        if position in self.positions:
            self._update(position, iterations=self.results[position].iterations + 1)

    def strain(self) -> None:
        for position in self.positions:
            self._test(position, Attempt(position, (DeviceTest.TOGETHER,)), (DeviceTest.TOGETHER,))

    def read_facts(self) -> None:
        for position in self.positions:
            with suppress(UserError):
                facts = self._worker.ask(ReadFacts(position), cancel=self._stop)
                self._update(position, facts=facts)

    def give_up(self, position: int, problem: str) -> None:
        self._update(position, problem=problem)

    def _test(
        self, position: int, request: WorkerRequest[T], tests: tuple[DeviceTest, ...]
    ) -> T | None:
        self._stop.check()
        if position not in self.positions:
            return None
        present = tests[0]

        def on_run(run: CheckRun) -> None:
            nonlocal present
            self.results[position] = self.results[position].after(run)
            self._stop.check()  # the supervisor would wait for a pause in the messages
            present = tests[min(tests.index(run.test) + 1, len(tests) - 1)]

        try:
            return self._worker.ask(request, on_run, self._stop)
        except EngineFailure as failure:
            if symptom := _symptom(failure.report, bool(self._request.remote)):
                on_run(CheckRun(present, Mismatch(symptom)))
            for other in self.positions:
                self.give_up(other, " ".join((failure.cause, *failure.report.engine_lines[-1:])))
        except UserError as error:
            self.give_up(position, str(error))
        return None

    def _update(self, position: int, **changes: Any) -> None:
        self.results[position] = replace(self.results[position], **changes)


def _symptom(report: Report, is_remote: bool) -> Symptom | None:
    """A lack of memory, or a kill, says nothing against the device."""
    if not (report.is_remote_lost or report.suspects_hardware):
        return None
    # A remote can make its worker crash only by what it sends.
    return Symptom.DISCONNECTED if is_remote else Symptom.CRASHED
