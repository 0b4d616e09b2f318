"""The worker that reads model files and does dry runs, and what it has already answered."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from threading import RLock
from typing import TypeVar

from elbowroom.devices import system
from elbowroom.devices.machine import Gpu, Machine
from elbowroom.diagnostics.report import EngineFailure
from elbowroom.engine import messages
from elbowroom.engine.loaded import LoadedModel
from elbowroom.engine.supervisor import Worker
from elbowroom.errors import BadModel, Cancelled
from elbowroom.models.faults import AGAIN, check_start
from elbowroom.models.info import ModelInfo
from elbowroom.planning.fit import Fitter
from elbowroom.planning.footprint import Footprint, Layout
from elbowroom.planning.plan import DoesNotFit, Plan
from elbowroom.planning.verdict import make_plan
from elbowroom.progress import Cancel
from elbowroom.settings import LoadSettings

T = TypeVar("T")
_Version = tuple[Path, int, int]

_ESTIMATE = "The compute buffer on a GPU that is not at hand is an estimate."


class Planner:
    def __init__(self) -> None:
        self._lock = RLock()
        self._closed = False
        self._worker: Worker | None = None
        self._models: dict[_Version, ModelInfo] = {}
        # The worker's own size is part of a footprint, so each worker measures one model only.
        self._measured: _Version | None = None
        self._footprints: dict[messages.Measure, Footprint] = {}

    def prepare(self) -> None:
        with self._lock:
            self._running()

    def close(self) -> None:
        self._closed = True
        if worker := self._worker:
            worker.close()

    def machine(self, remotes: tuple[str, ...], loaded: LoadedModel | None) -> Machine:
        gpus = self._ask(messages.ReadGpus())
        for remote in remotes:
            # A remote serves one client, so one that we hold cannot be asked again.
            held = loaded and tuple(gpu for gpu in loaded.remote_gpus if gpu.remote == remote)
            gpus += held or self._ask(messages.ReadGpus(remote))
        machine = Machine(
            system.total_memory(), system.available_memory(), gpus, system.process_limit()
        )
        return loaded.given_back_to(machine) if loaded else machine

    def describe(self, path: Path) -> ModelInfo:
        version = _version(path)
        if version not in self._models:
            try:
                self._models[version] = self._ask(messages.Describe(version[0]))
            except EngineFailure as failure:
                # The reader aborts when a length in the header is beyond its allowance.
                if "bad_alloc" not in "".join(failure.report.engine_lines):
                    raise
                raise BadModel(
                    f"{path.name} is damaged: its header claims an absurd length.", AGAIN
                ) from None
        return self._models[version]

    def is_current(self, plan: Plan, path: Path, settings: LoadSettings) -> bool:
        """Whether the plan was made for these settings, and for the file as it is now."""
        return plan.asked == settings and plan.model is self.describe(path)

    def count_tokens(self, path: Path, text: str) -> int:
        with self._lock:
            return self._ask(messages.CountTokens(self._turn_to(path).path, text))

    def plan(
        self,
        path: Path,
        settings: LoadSettings,
        other_machine: Machine | None,
        loaded: LoadedModel | None,
        cancel: Cancel | None = None,
    ) -> Plan:
        with self._lock:
            model = self._turn_to(path)
            machine = other_machine or self.machine(settings.remote, loaded)
            held = {gpu.remote for gpu in loaded.remote_gpus} if loaded else set()
            absent = frozenset(
                index
                for index, gpu in enumerate(machine.gpus)
                if other_machine or gpu.remote in held
            )
            dry_run = partial(self._dry_run, model.path, machine.gpus, absent, cancel or Cancel())
            fitter = Fitter(model, machine, settings, cache(dry_run), system.usable_cores())
            return make_plan(fitter, (_ESTIMATE,) if absent else ())

    def plan_for_load(
        self, path: Path, settings: LoadSettings, cancel: Cancel
    ) -> tuple[Plan, Worker]:
        """The worker that made the plan is handed over to carry it out."""
        with self._lock:
            plan = self.plan(path, settings, None, None, cancel)
            if not plan.fits:
                raise DoesNotFit(plan)
            worker, self._worker = self._running(), None
            return plan, worker

    def _dry_run(
        self,
        path: Path,
        gpus: tuple[Gpu, ...],
        absent: frozenset[int],
        cancel: Cancel,
        layout: Layout,
    ) -> Footprint:
        cancel.check()
        # Free memory changes all the time, and changes no footprint.
        steady = tuple(replace(gpu, free_bytes=0) for gpu in gpus)
        request = messages.Measure(path, layout, steady, absent)
        if request not in self._footprints:
            self._footprints[request] = self._ask(request)
        return self._footprints[request]

    def _turn_to(self, path: Path) -> ModelInfo:
        version = _version(path)
        if self._measured not in (None, version) and self._worker:
            self._worker.close()
        if self._measured != version:
            self._footprints.clear()
        self._measured = version
        return self.describe(path)

    def _ask(self, request: messages.Request[T]) -> T:
        with self._lock:
            try:
                return self._running().ask(request)
            except BadModel as error:
                from elbowroom.models.library import explained

                raise explained(error, getattr(request, "path", Path())) from None

    def _running(self) -> Worker:
        if not (self._worker and self._worker.alive) and not self._closed:
            if self._worker:
                self._worker.close()
            self._worker = Worker()
        # Checked again, because `close` does not wait for the lock.
        if self._closed or self._worker is None:
            self.close()
            raise Cancelled
        return self._worker


def _version(path: Path) -> _Version:
    check_start(path)
    status = path.stat()
    return path.absolute(), status.st_size, status.st_mtime_ns
