"""Requests wait here in order, and one thread takes them to the scheduler."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from threading import Condition, Thread

from elbowroom.chat.embeddings import EmbeddingRequest
from elbowroom.chat.events import Done, Generated, Prompted
from elbowroom.chat.request import GenerationRequest
from elbowroom.diagnostics.report import EngineFailure
from elbowroom.errors import Cancelled
from elbowroom.planning.plan import DoesNotFit
from elbowroom.progress import Cancel
from elbowroom.runtime.model_pool import Event, OnEvent
from elbowroom.runtime.scheduler import Priority, Scheduler
from elbowroom.server.activity import Began, Ended, OnActivity, Unloaded
from elbowroom.server.errors import ApiError, api_error
from elbowroom.server.model_registry import ServedModel
from elbowroom.settings import LoadSettings, ModelSpec

MOST_WAITING = 16
_SHORTEST_IDLE_S = 0.1

Work = GenerationRequest | EmbeddingRequest
Outcome = Prompted | Generated | Done | ApiError


@dataclass(eq=False)
class Job:
    """Requests that are answered in turn. With none, the model is only loaded.

    `deliver` is called from another thread, with a `Done` for each, or last with an `ApiError`.
    """

    model: ServedModel
    settings: LoadSettings
    requests: tuple[Work, ...]
    deliver: Callable[[Outcome], None]
    cancel: Cancel = field(default_factory=Cancel)
    is_withdrawn: bool = False


class RequestQueue:
    def __init__(self, scheduler: Scheduler, idle_s: float, on_activity: OnActivity) -> None:
        """An `idle_s` of 0 never unloads."""
        self._scheduler, self._on_activity = scheduler, on_activity
        self._idle_s = max(idle_s, _SHORTEST_IDLE_S) if idle_s else None
        self.unloads_at: float | None = None  # if no request comes
        self._changed = Condition()
        self._waiting: deque[Job] = deque()
        self._running: Job | None = None
        self._closed = self._is_preparing = False
        self._thread = Thread(target=self._work, name="request queue", daemon=True)
        self._thread.start()

    def check_room(self, arriving: int = 0) -> None:
        """For one request more than those that are here, and those that are still being read."""
        if self._closed:
            raise _stopped()
        if arriving + len(self._waiting) + bool(self._running) > MOST_WAITING:
            message = f"{MOST_WAITING} requests are already waiting. Try again shortly."
            raise ApiError(429, message, "queue_full")

    def add(self, job: Job) -> None:
        with self._changed:
            self.check_room()
            self._waiting.append(job)
            self._changed.notify()

    def withdraw(self, job: Job) -> None:
        """Its place is free at once, and its reply stops.

        A load goes on, as does the work on a schema. Stopping either would end the engine, and a
        client that gives up sooner than its model loads would never be answered.
        """
        with self._changed:
            job.is_withdrawn = True
            if not (job is self._running and self._is_preparing):
                job.cancel.set()
            if job in self._waiting:
                self._waiting.remove(job)

    def unload(self) -> None:
        """Only a model that is idle, and that the user has not used."""
        if self._scheduler.unload_served():
            self._on_activity(Unloaded())

    def close(self) -> None:
        with self._changed:
            self._closed = True
            while self._waiting:
                self._waiting.popleft().deliver(_stopped())
            if self._running:
                self._running.cancel.set()
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while not self._closed:
            with self._changed:
                self.unloads_at = self._idle_s and time.time() + self._idle_s
                self._changed.wait_for(lambda: self._waiting or self._closed, self._idle_s)
                self._running = self._waiting.popleft() if self._waiting else None
            if self._running:
                self._carry_out(self._running)
            elif not self._closed:
                self.unload()
        self._scheduler.unload_served()  # nothing else would

    def _carry_out(self, job: Job) -> None:
        *earlier, last = job.requests or (None,)
        if all(self._answer(job, request, is_last=False) for request in earlier):
            self._answer(job, last, is_last=True)

    def _answer(self, job: Job, request: Work | None, is_last: bool) -> bool:
        """Says whether it succeeded."""

        def on_start() -> None:
            self._set_preparing(job, True)
            self._on_activity(Began(job.model.name))

        def on_event(event: Event) -> None:
            if isinstance(event, Prompted):
                self._set_preparing(job, False)
            if isinstance(event, Prompted | Generated):
                job.deliver(event)
            if isinstance(event, Generated):
                event = replace(event, deltas=(), logprobs=())
            self._on_activity(event)

        outcome: Done | ApiError
        spec = ModelSpec(job.model.path, job.settings)
        try:
            if request:
                outcome = self._scheduler.submit(
                    spec, request, job.cancel, Priority.SERVER, on_start
                ).stream(on_event)
            else:
                outcome = self._load(spec, job.cancel, on_start, on_event)
            ended = Ended(job.model.name, outcome)
        except Exception as error:
            outcome = api_error(error)
            ended = Ended(job.model.name, outcome.code, _machine_fault(error))
        if isinstance(outcome, Done) and outcome.finish == "cancelled":
            unloaded = ApiError(503, "The model was unloaded during the reply.", "model_unloaded")
            outcome = _stopped() if self._closed else unloaded
        with self._changed:
            self._is_preparing = False
            if is_last or isinstance(outcome, ApiError):
                self._running = None
        job.deliver(outcome)
        self._on_activity(ended)
        logging.getLogger(__name__).info("Served %s", ended.summary)
        return isinstance(outcome, Done)

    def _load(
        self, spec: ModelSpec, cancel: Cancel, on_start: Callable[[], None], on_event: OnEvent
    ) -> Done:
        on_start()
        with suppress(Cancelled):
            self._scheduler.load(spec, on_event, cancel, for_server=True)
            return Done("stop")
        return Done("cancelled")

    def _set_preparing(self, job: Job, is_preparing: bool) -> None:
        with self._changed:
            self._is_preparing = is_preparing
            if job.is_withdrawn:
                job.cancel.set()


def _machine_fault(error: Exception) -> str:
    """Other errors may quote the request."""
    return str(error) if isinstance(error, DoesNotFit | EngineFailure) else ""


def _stopped() -> ApiError:
    return ApiError(503, "The server was stopped.", "server_stopped")
