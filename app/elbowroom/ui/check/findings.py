"""What was found on each device and on the model, and what to do."""

from PySide6.QtCore import Qt

from elbowroom.hardware_check.advice import advise
from elbowroom.hardware_check.results import CheckResult, DeviceStatus
from elbowroom.hardware_check.summary import sections
from elbowroom.ui.style.icons import Tint
from elbowroom.ui.widgets.bullet_list import BulletList
from elbowroom.ui.widgets.controls import Label, Mark, Scroller, clear, column, row

ICONS: dict[DeviceStatus, tuple[str, Tint]] = {
    DeviceStatus.PASSED: ("check-circle-fill", "good"),
    DeviceStatus.FAULTY: ("warning-circle-fill", "danger"),
    DeviceStatus.UNTESTED: ("minus-circle", "warning"),
}


class Findings(Scroller):
    def __init__(self) -> None:
        self._parts = column(spacing=14)
        super().__init__(column(self._parts, None))
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # to scroll by keyboard
        self.setAccessibleName("Findings")

    def show_result(self, result: CheckResult | None) -> None:
        """Faults come first, with the advice just after them."""
        clear(self._parts)
        if result is None:
            return
        found = sections(result)
        faulty = [section for section in found if section.status is DeviceStatus.FAULTY]
        others = [section for section in found if section not in faulty]
        for section in faulty or others:
            self._add(ICONS[section.status], section.title, section.lines)
        if advice := advise(result):
            self._add(("lightbulb", "accent"), "What to do", tuple(advice))
        for section in others if faulty else ():
            self._add(ICONS[section.status], section.title, section.lines)

    def _add(self, picture: tuple[str, Tint], title: str, lines: tuple[str, ...]) -> None:
        mark, points = Mark(18), BulletList()
        mark.show_icon(*picture)
        text = column(Label(title, "strong", wrap=True), points, spacing=3)
        self._parts.addLayout(row(column(mark, None), text, spacing=10))
        points.show_points(lines)
