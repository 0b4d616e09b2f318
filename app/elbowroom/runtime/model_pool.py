"""The models that are in memory: load one if its plan fits, and unload it."""

from collections.abc import Callable

from elbowroom.chat.events import Generated, Prompted
from elbowroom.devices.pressure import MemorySample
from elbowroom.diagnostics.report import EngineFailure
from elbowroom.errors import BadModel
from elbowroom.models.gguf.info import ModelInfo
from elbowroom.planning.plan import Plan
from elbowroom.progress import Cancel, Progress
from elbowroom.runtime.loaded_model import LoadedModel
from elbowroom.runtime.planner import Planner
from elbowroom.settings import ModelSpec

# A `Plan` says that a load has begun, and with what.
Event = Plan | Progress | Prompted | Generated
OnEvent = Callable[[Event], None]


def check_can_chat(info: ModelInfo) -> None:
    if not info.can_chat:
        why = (
            f"is {info.kind_in_words}" if info.kind else "has no tokenizer, or does not write text"
        )
        raise BadModel(
            f"{info.path.name} cannot chat: it {why}.", "Choose an instruct or chat model."
        )


def check_can_serve(info: ModelInfo) -> None:
    if not info.pooling:
        check_can_chat(info)


class ModelPool:
    """Holds at most one model. Only the scheduler acquires it; the rest is for any thread.

    `on_lost` is called, from another thread, if a loaded model fails between replies.
    """

    def __init__(self, planner: Planner, on_lost: Callable[[EngineFailure], None]) -> None:
        self._planner, self._on_lost = planner, on_lost
        self._model: LoadedModel | None = None
        self._is_served = False  # the server loaded it, and nothing else has used it
        self._unloaded = Cancel()  # reaches a load that is still being planned

    @property
    def model(self) -> LoadedModel | None:
        """From the start of a load until the model is gone."""
        model = self._model
        return model if model and model.alive else None

    @property
    def loaded(self) -> Plan | None:
        """The plan of the model that is ready to reply."""
        model = self.model
        return model.plan if model and model.ready else None

    def sample(self) -> MemorySample | None:
        model = self.model
        return model.latest if model else None

    def find(self, spec: ModelSpec) -> LoadedModel | None:
        model = self.model
        return model if model and self._planner.is_current(model.plan, spec) else None

    def acquire(
        self,
        spec: ModelSpec,
        on_event: OnEvent,
        cancel: Cancel,
        for_server: bool = False,
        check: Callable[[ModelInfo], None] | None = check_can_chat,
        grammar: bool = False,
    ) -> LoadedModel:
        """Loads it, unless it is already so loaded. `grammar` also plans for the matcher."""
        self._unloaded = unloaded = Cancel()
        present = self.find(spec)
        if check:
            check(present.plan.model if present else self._planner.describe(spec.path))
        if present and (not grammar or present.plan_for_grammar()):
            self._is_served &= for_server
            return present
        if self.model:
            self._planner.plan(spec, cancel=cancel, grammar=grammar).accepted()
        self._drop()
        # The limits are read again here, now that nothing of ours is in the way.
        plan, worker = self._planner.plan_for_load(spec, cancel, grammar)
        self._model = model = LoadedModel(plan, worker, self._on_lost)
        self._is_served = for_server
        try:
            unloaded.check()
            on_event(plan)
            model.load(on_event, cancel)
        except BaseException:
            self._drop()
            raise
        return model

    def unload(self) -> None:
        """End the engine process, and with it any load or reply, as if cancelled."""
        self._unloaded.set()
        self._drop()

    def unload_served(self) -> bool:
        if is_due := self._is_served and self.model is not None:
            self._drop()
        return is_due

    def _drop(self) -> None:
        model, self._model = self._model, None
        if model:
            model.close()
