"""What every front end calls: the planner, the model pool and the scheduler."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from elbowroom.diagnostics.report import EngineFailure
from elbowroom.runtime.model_pool import ModelPool
from elbowroom.runtime.planner import Planner
from elbowroom.runtime.scheduler import Scheduler


class Runtime(AbstractContextManager["Runtime"]):
    def __init__(self, on_lost: Callable[[EngineFailure], None] = lambda _: None) -> None:
        self.planner = Planner(lambda: self.pool.model)
        self.pool: ModelPool = ModelPool(self.planner, on_lost)
        self.scheduler = Scheduler(self.planner, self.pool)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.planner.close()
        self.pool.unload()
