"""The plan on show: this machine's, or one for a machine that the user only imagines."""

from PySide6.QtCore import QObject, Signal

from elbowroom.devices.machine import Machine
from elbowroom.errors import UserError
from elbowroom.planning.plan import Plan
from elbowroom.ui.background import Background
from elbowroom.ui.session import Session


class WhatIf(QObject):
    """The session never hears of the other machine, so a load cannot use its plan."""

    changed = Signal()

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self._background = Background(self, "latest")
        self.machine: Machine | None = None
        self.error: UserError | None = None
        self._plan: Plan | None = None
        self._asked: object = None
        session.model_changed.connect(self._replan)
        session.values_changed.connect(self._replan)
        session.plan_changed.connect(self.changed)
        session.load_began.connect(self.leave)

    @property
    def plan(self) -> Plan | None:
        return self._plan if self.machine else self._session.plan

    def imagine(self, machine: Machine | None) -> None:
        self.machine, self._plan, self.error = machine, None, None
        self._replan()

    def leave(self) -> None:
        if self.machine:
            self.imagine(None)

    def _replan(self) -> None:
        session, machine = self._session, self.machine
        model, settings = session.model, session.load_settings
        if session.info is None:
            self._plan = None
        if (model, settings, machine) != self._asked or self._plan is None:
            self._asked = model, settings, machine
            self._background.cancel()
            if model and machine:
                self._background.start(
                    lambda _: session.runner.plan(model, settings, machine),
                    self._planned,
                    self._planned,
                )
        self.changed.emit()

    def _planned(self, outcome: Plan | UserError) -> None:
        self._plan, self.error = (outcome, None) if isinstance(outcome, Plan) else (None, outcome)
        self.changed.emit()
