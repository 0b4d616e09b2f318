"""The plan on show: this machine's, or one for a machine that the user only imagines."""

from collections.abc import Mapping
from typing import Any

from PySide6.QtCore import QObject, Signal

from elbowroom.devices.machine import Machine
from elbowroom.errors import UserError
from elbowroom.planning.plan import Plan
from elbowroom.settings import LoadSettings, ModelSpec
from elbowroom.ui.background import Background
from elbowroom.ui.session import Session
from elbowroom.validation import validated


class WhatIf(QObject):
    """The session never hears of the other machine, nor of the load settings tried for it.

    So neither can be loaded or saved. The panel's editors read and write their values here.
    """

    changed = Signal()
    switching = Signal()  # just before the machine changes

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self._background = Background(self, "latest")
        self.machine: Machine | None = None
        self.error: UserError | None = None
        self._plan: Plan | None = None
        self._asked: object = None
        self._overrides: dict[str, Any] = {}
        self._real_values = session.values
        session.model_changed.connect(self._replan)
        session.values_changed.connect(self._follow_values)
        session.plan_changed.connect(self.changed)
        session.load_began.connect(self.leave)

    @property
    def plan(self) -> Plan | None:
        return self._plan if self.machine else self._session.plan

    @property
    def values(self) -> dict[str, Any]:
        return self._session.values | self._overrides

    def set_values(self, values: Mapping[str, object]) -> None:
        """Raises `BadValue`, and then changes nothing. Reply settings are always the real ones."""
        checked = validated(values)
        names = LoadSettings.declared() if self.machine else ()
        if overrides := {name: checked.pop(name) for name in names if name in checked}:
            self._overrides |= overrides
            self._replan()
        self._session.set_values(checked)

    def imagine(self, machine: Machine | None) -> None:
        """What was tried carries over to another imagined machine, but not to this one."""
        self.switching.emit()
        if machine is None:
            self._overrides = {}
        self.machine, self._plan, self.error = machine, None, None
        self._replan()

    def leave(self) -> None:
        if self.machine:
            self.imagine(None)

    def _follow_values(self) -> None:
        """A real change, such as a preset's, replaces what was tried for that setting."""
        before, now = self._real_values, self._session.values
        self._overrides = {n: value for n, value in self._overrides.items() if before[n] == now[n]}
        self._real_values = now
        self._replan()

    def _replan(self) -> None:
        session, machine = self._session, self.machine
        spec = session.model and ModelSpec(session.model, LoadSettings.of(self.values))
        if session.info is None:
            self._plan = None
        if (spec, machine) != self._asked or self._plan is None:
            self._asked = spec, machine
            self._background.cancel()
            if spec and machine:
                self._background.start(
                    lambda _: session.plan_for(spec, machine), self._planned, self._planned
                )
        self.changed.emit()

    def _planned(self, outcome: Plan | UserError) -> None:
        self._plan, self.error = (outcome, None) if isinstance(outcome, Plan) else (None, outcome)
        self.changed.emit()
