"""Plan, check, load, generate: the one path that every front end calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from elbowroom.buffers import Buffer
from elbowroom.chat.events import Done, Generated, Prompted
from elbowroom.chat.request import GenerationRequest
from elbowroom.devices.machine import Machine
from elbowroom.devices.pressure import MemorySample
from elbowroom.diagnostics.report import EngineFailure
from elbowroom.errors import BadModel, Cancelled
from elbowroom.ipc import protocol
from elbowroom.models.gguf.info import ModelInfo
from elbowroom.planning.expected_speed import ExpectedSpeed
from elbowroom.planning.plan import Plan
from elbowroom.progress import Cancel, OnProgress, Progress
from elbowroom.runtime.loaded_model import LoadedModel
from elbowroom.runtime.planner import Planner
from elbowroom.runtime.scheduler import Precedence
from elbowroom.runtime.supervisor import Worker
from elbowroom.settings import LoadSettings

# A `Plan` says that a load has begun, and with what.
Event = Plan | Progress | Prompted | Generated
OnEvent = Callable[[Event], None]


class Runner:
    """Holds at most one loaded model.

    Methods block, raise `UserError` for what a user can fix, and may be called from any thread.
    Planning goes on while a model loads or replies. `loaded` and `sample` never wait.
    `on_lost` is called, from another thread, if a loaded model fails between replies.
    """

    def __init__(self, on_lost: Callable[[EngineFailure], None] = lambda _: None) -> None:
        self._on_lost = on_lost
        self._planner = Planner()
        self._model: LoadedModel | None = None
        self._precedence = Precedence()
        self._served_model: LoadedModel | None = None  # loaded by `serve`, and used by no other
        self._unloaded = Cancel()  # reaches a load that is still being planned

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def prepare(self) -> None:
        """Start the planning process now, so that the first plan need not wait for it."""
        self._planner.prepare()

    def machine(self, remotes: tuple[str, ...] = ()) -> Machine:
        """This machine as a new load would find it: what the loaded model holds counts as free."""
        return self._planner.machine(remotes, self._alive())

    def describe(self, model: Path) -> ModelInfo:
        """Reads the header only."""
        return self._planner.describe(model)

    def count_tokens(self, model: Path, text: str) -> int:
        return self._planner.count_tokens(model, text)

    def count_prompt(self, model: Path, request: GenerationRequest, context: int) -> int:
        """The tokens that it takes in the model's own format. Nothing is loaded."""
        return self._planner.count_prompt(model, request, context)

    def template_problem(self, model: Path) -> str:
        return self._planner.template_problem(model)

    def plan(self, model: Path, settings: LoadSettings, machine: Machine | None = None) -> Plan:
        """For this machine, or for the one given. A refusal is a plan too."""
        loaded = self.loaded
        if machine is None and loaded and self._planner.is_current(loaded, model, settings):
            return loaded
        return self._planner.plan(model, settings, machine, self._alive())

    def expectation(self, plan: Plan, cancel: Cancel) -> ExpectedSpeed | None:
        """Time this machine if need be. Any other work, present or to come, cancels it."""
        with self._precedence.turn_if_idle(cancel) as is_idle:
            if not is_idle:
                raise Cancelled
            return self._planner.expectation(plan, self.loaded, cancel)

    def verify(
        self, model: Path, settings: LoadSettings, on_event: OnEvent, cancel: Cancel
    ) -> tuple[Plan, tuple[Buffer, ...]]:
        """Load with the whole context allocated; return the plan and what was measured."""
        with self._precedence.turn(cancel):
            loaded = self._load(model, replace(settings, grow_cache=False), on_event, cancel)
            return loaded.plan, loaded.measure().buffers

    def load(self, model: Path, settings: LoadSettings, on_event: OnEvent, cancel: Cancel) -> Plan:
        """Does nothing if already so loaded. `DoesNotFit` leaves the present model in place."""
        with self._precedence.turn(cancel):
            return self._load(model, settings, on_event, cancel).plan

    def reply(
        self,
        model: Path,
        settings: LoadSettings,
        request: GenerationRequest,
        on_event: OnEvent,
        cancel: Cancel,
    ) -> Done:
        """Load if need be, then stream. Cancelling at any point gives `Done("cancelled")`."""
        try:
            with self._precedence.turn(cancel):
                loaded = self._load(model, settings, on_event, cancel, True, request.schema)
                return loaded.reply(request, on_event, cancel)
        except Cancelled:
            return Done("cancelled")

    def serve(
        self,
        model: Path,
        settings: LoadSettings,
        request: GenerationRequest | None,
        on_event: OnEvent,
        cancel: Cancel,
        on_turn: Callable[[], None] = lambda: None,
    ) -> Done:
        """As `reply`, for another program: all other work goes first. None only loads."""
        try:
            with self._precedence.turn(cancel, gives_way=True):
                on_turn()
                cancel.check()
                before, own = self._model, self._served_model
                schema = request.schema if request else None
                loaded = self._load(model, settings, on_event, cancel, True, schema)
                if loaded is own or loaded is not before:
                    self._served_model = loaded
                return loaded.reply(request, on_event, cancel) if request else Done("stop")
        except Cancelled:
            return Done("cancelled")

    def unload_served(self) -> bool:
        """Unload the model if `serve` loaded it and nothing else has used it. Says if it did."""
        with self._precedence.turn_if_idle() as is_idle:
            served = self._served_model
            is_due = is_idle and served is not None and served is self._alive()
            if is_due:
                self._drop_model()
            return is_due

    def prefill(
        self, model: Path, settings: LoadSettings, request: GenerationRequest, cancel: Cancel
    ) -> None:
        """Read a question that is still being written, if the model is so loaded.

        It never loads, and gives way to any other work.
        """
        with self._precedence.spare_turn(cancel) as may_begin:
            loaded = self._alive()
            # Until something is typed, a client of the server is likelier to need the cache.
            is_wanted = bool(request.turns[-1].text) or not self._precedence.last_gave_way
            if not (may_begin and loaded and is_wanted and loaded.plan.model.can_chat):
                return
            if self._planner.is_current(loaded.plan, model, settings):
                loaded.prefill(request, cancel)

    def throughput(
        self, model: Path, settings: LoadSettings, cancel: Cancel
    ) -> protocol.Throughput:
        """Load, and time reading and writing."""
        with self._precedence.turn(cancel):
            return self._load(model, settings, lambda _: None, cancel, to_chat=True).throughput(
                cancel
            )

    @contextmanager
    def set_aside(self, cancel: Cancel) -> Iterator[None]:
        """Unload, and keep the engine for this thread. Other work waits until the end."""
        with self._precedence.turn(cancel):
            self._drop_model()
            yield

    def fixed_logits(
        self, model: Path, settings: LoadSettings, on_event: OnEvent, cancel: Cancel
    ) -> bytes:
        """Load, and read the hardware check's prompt from an empty context."""
        with self._precedence.turn(cancel):
            return self._load(model, settings, on_event, cancel, to_chat=True).fixed_logits(cancel)

    def import_safetensors(
        self, folder: Path, target: Path, on_progress: OnProgress, cancel: Cancel
    ) -> None:
        """Convert and quantise, in a process of its own. `target` appears only when whole."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with Worker(scratch_parent=target.parent) as worker:
            worker.ask(protocol.Import(folder, target), on_progress, cancel)

    def share(self, address: str, on_listening: OnProgress, cancel: Cancel) -> None:
        """Lend this machine's devices until cancelled."""
        with Worker() as worker, suppress(Cancelled):
            worker.ask(protocol.ServeRpc(address), on_listening, cancel)

    @property
    def loaded(self) -> Plan | None:
        """The plan of the model that is ready to reply."""
        model = self._alive()
        return model.plan if model and model.ready else None

    def sample(self) -> MemorySample | None:
        """The latest reading, from the start of a load until the model is gone."""
        model = self._alive()
        return model.latest if model else None

    def unload(self) -> None:
        """End the engine process, and with it any load or reply, as if cancelled."""
        self._unloaded.set()
        self._drop_model()

    def close(self) -> None:
        self._planner.close()
        self.unload()

    def _alive(self) -> LoadedModel | None:
        model = self._model
        return model if model and model.alive else None

    def _load(
        self,
        path: Path,
        settings: LoadSettings,
        on_event: OnEvent,
        cancel: Cancel,
        to_chat: bool = False,
        schema: str | None = None,
    ) -> LoadedModel:
        self._unloaded = unloaded = Cancel()
        present = self._alive()
        if present and not self._planner.is_current(present.plan, path, settings):
            present = None
        if to_chat:
            check_can_chat(present.plan.model if present else self.describe(path))
        if present and (not schema or present.plan_for_grammar()):
            self._served_model = None
            return present
        if other := self._alive():
            self._planner.plan(path, settings, None, other, cancel, grammar=bool(schema)).accepted()
        self._drop_model()
        # The limits are read again here, now that nothing of ours is in the way.
        plan, worker = self._planner.plan_for_load(path, settings, cancel, bool(schema))
        self._model = model = LoadedModel(plan, worker, self._on_lost)
        try:
            unloaded.check()
            on_event(plan)
            model.load(on_event, cancel)
        except BaseException:
            self._drop_model()
            raise
        return model

    def _drop_model(self) -> None:
        model, self._model = self._model, None
        if model:
            model.close()


def check_can_chat(info: ModelInfo) -> None:
    if not info.can_chat:
        raise BadModel(
            f"{info.path.name} cannot chat: it has no tokenizer, or does not write text.",
            "Choose an instruct or chat model.",
        )
