"""Decide whose work the engine does next, and run it."""

from bisect import insort
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import count
from threading import Condition, get_ident

from elbowroom.buffers import Buffer
from elbowroom.chat.embeddings import EmbeddingRequest
from elbowroom.chat.events import Done
from elbowroom.chat.request import GenerationRequest
from elbowroom.errors import Cancelled
from elbowroom.planning.expected_speed import ExpectedSpeed
from elbowroom.planning.plan import Plan
from elbowroom.progress import Cancel
from elbowroom.runtime.loaded_model import LoadedModel
from elbowroom.runtime.model_pool import ModelPool, OnEvent, check_can_serve
from elbowroom.runtime.planner import Planner
from elbowroom.settings import ModelSpec


class Priority(IntEnum):
    USER = 0
    SERVER = 1
    BACKGROUND = 2  # any later work cancels it


@dataclass(frozen=True, order=True)
class _Ticket:
    priority: Priority
    number: int
    cancel: Cancel = field(compare=False)


@dataclass(frozen=True)
class Generation:
    """A request that has its place in the queue. Stream it, or cancel it from any thread.

    `stream` loads the model if need be, and gives `Done("cancelled")` wherever it is cancelled.
    """

    stream: Callable[[OnEvent], Done]
    cancel: Callable[[], None]


class Scheduler:
    """Methods block, raise `UserError`, and may be called from any thread."""

    def __init__(self, planner: Planner, pool: ModelPool) -> None:
        self._planner, self._pool = planner, pool
        self._changed = Condition()
        self._numbers = count()
        self._waiting: list[_Ticket] = []
        self._running: _Ticket | None = None
        self._running_thread = 0
        self._last_priority = Priority.USER  # of the work that somebody waited for

    def submit(
        self,
        spec: ModelSpec,
        request: GenerationRequest | EmbeddingRequest,
        cancel: Cancel,
        priority: Priority = Priority.USER,
        on_start: Callable[[], None] = lambda: None,
    ) -> Generation:
        ticket = self._enqueue(priority, cancel)

        def stream(on_event: OnEvent) -> Done:
            try:
                with self._turn(ticket):
                    on_start()
                    cancel.check()
                    for_server = priority is Priority.SERVER
                    if isinstance(request, EmbeddingRequest):
                        check = request.check_model
                        model = self._pool.acquire(spec, on_event, cancel, for_server, check)
                        return model.embed(request, on_event, cancel)
                    grammar = bool(request.schema)
                    model = self._pool.acquire(spec, on_event, cancel, for_server, grammar=grammar)
                    return model.generate(request, on_event, cancel)
            except Cancelled:
                return Done("cancelled")

        return Generation(stream, cancel.set)

    def load(
        self, spec: ModelSpec, on_event: OnEvent, cancel: Cancel, for_server: bool = False
    ) -> Plan:
        """Does nothing if already so loaded. `DoesNotFit` leaves the present model in place."""
        with self._turn(self._enqueue(Priority.SERVER if for_server else Priority.USER, cancel)):
            check = check_can_serve if for_server else None
            return self._pool.acquire(spec, on_event, cancel, for_server, check).plan

    def verify(
        self, spec: ModelSpec, on_event: OnEvent, cancel: Cancel
    ) -> tuple[Plan, tuple[Buffer, ...]]:
        """Load with the whole KV cache allocated; return the plan and what was measured."""
        whole = replace(spec, settings=replace(spec.settings, grow_cache=False))
        with self._turn(self._enqueue(Priority.USER, cancel)):
            model = self._pool.acquire(whole, on_event, cancel, check=None)
            return model.plan, model.measure().buffers

    @contextmanager
    def holding(self, spec: ModelSpec, cancel: Cancel) -> Iterator[LoadedModel]:
        """Load, and keep the model for this thread, to time it or to test it."""
        with self._turn(self._enqueue(Priority.USER, cancel)):
            yield self._pool.acquire(spec, lambda _: None, cancel)

    @contextmanager
    def exclusive(self, cancel: Cancel) -> Iterator[None]:
        """Unload, and keep the engine for this thread. Other work waits until the end."""
        with self._turn(self._enqueue(Priority.USER, cancel)):
            self._pool.unload()
            yield

    def prefill(self, spec: ModelSpec, request: GenerationRequest, cancel: Cancel) -> None:
        """Process a message that is still being typed, if the model is so loaded."""
        with suppress(Cancelled), self._turn(self._enqueue(Priority.BACKGROUND, cancel)):
            # Until something is typed, a client of the server is likelier to need the KV cache.
            is_wanted = request.messages[-1].text or self._last_priority is Priority.USER
            if is_wanted and (model := self._pool.find(spec)) and model.plan.model.can_chat:
                model.prefill(request, cancel)

    def expected_speed(self, plan: Plan, cancel: Cancel) -> ExpectedSpeed | None:
        """Time this machine if need be. Any other work, present or to come, cancels it."""
        with self._turn_if_idle(cancel):
            return self._planner.expected_speed(plan, cancel)

    def unload_served(self) -> bool:
        """Unload the model if only the server has used it, and it is idle. Says if it did."""
        with suppress(Cancelled), self._turn_if_idle(Cancel()):
            return self._pool.unload_served()
        return False

    def _enqueue(self, priority: Priority, cancel: Cancel) -> _Ticket:
        with self._changed:
            for other in (self._running, *self._waiting):
                if other and other.priority is Priority.BACKGROUND:
                    other.cancel.set()
            insort(self._waiting, ticket := _Ticket(priority, next(self._numbers), cancel))
            return ticket

    def _next(self) -> _Ticket | None:
        """A cancelled request holds nobody up, even if it is never streamed."""
        self._waiting = [ticket for ticket in self._waiting if not ticket.cancel.is_set()]
        return self._running or next(iter(self._waiting), None)

    @contextmanager
    def _turn(self, ticket: _Ticket) -> Iterator[None]:
        with self._changed:
            # The hardware check loads within its own turn.
            outer = self._running if self._running_thread == get_ident() else None
            try:
                while not outer and self._next() is not ticket:
                    ticket.cancel.check()
                    self._changed.wait(0.05)
            finally:
                self._waiting = [other for other in self._waiting if other is not ticket]
            self._running, self._running_thread = ticket, get_ident()
            if ticket.priority is not Priority.BACKGROUND:
                self._last_priority = ticket.priority
        try:
            yield
        finally:
            with self._changed:
                self._running = outer
                self._changed.notify_all()

    def _turn_if_idle(self, cancel: Cancel) -> AbstractContextManager[None]:
        with self._changed:
            if self._next():
                raise Cancelled
            return self._turn(self._enqueue(Priority.BACKGROUND, cancel))
