"""Choose the machine to plan for."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtWidgets import QComboBox

from elbowroom.devices.machine import Machine
from elbowroom.devices.machine_files import built_in_machines, read_machine
from elbowroom.ui.background import Background
from elbowroom.ui.form.what_if import WhatIf
from elbowroom.ui.session import Session
from elbowroom.ui.widgets.controls import tooltip
from elbowroom.ui.widgets.file_dialog import ask_for_file


class MachinePicker(QComboBox):
    """Its last item opens a machine file."""

    def __init__(self, session: Session, what_if: WhatIf) -> None:
        super().__init__()
        self._session, self._what_if = session, what_if
        self._background = Background(self)
        self._machines: list[Machine | None] = [None]
        self.addItems(["This machine", "From a machine file…"])
        self.setAccessibleName("Plan for another machine")
        self.setToolTip(tooltip("Plan for another machine"))
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMaxVisibleItems(20)
        self.activated.connect(self._chosen)
        what_if.changed.connect(self._show_choice)

    def list_built_in(self) -> None:
        """Reading them imports pydantic, which the opening window should not wait for."""
        self._background.start(lambda _: built_in_machines(), self._add, self._session.report)

    def open_file(self, path: Path) -> None:
        def opened(machine: Machine) -> None:
            machine = replace(machine, name=machine.name or path.stem)
            self._add([machine])
            self._what_if.imagine(machine)

        note = self._session.notice.emit
        self._background.start(lambda _: read_machine(path, note), opened, self._session.report)

    def _add(self, machines: list[Machine]) -> None:
        for machine in machines:
            if machine not in self._machines:
                self.insertItem(len(self._machines), machine.name)
                self._machines.append(machine)

    def _chosen(self, index: int) -> None:
        if index < len(self._machines):
            self._what_if.imagine(self._machines[index])
        else:
            self._show_choice()
            ask_for_file(self, "Open a machine file", self.open_file, "Machine files (*.json)")

    def _show_choice(self) -> None:
        if self._what_if.machine in self._machines:
            self.setCurrentIndex(self._machines.index(self._what_if.machine))
