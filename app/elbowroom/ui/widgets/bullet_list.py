"""A short list of plain sentences."""

import re
from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from elbowroom.ui.style.theme import Role
from elbowroom.ui.widgets.controls import Label, clear, column, row


def with_whole_sizes(text: str) -> str:
    """No line breaks between a number and its unit."""
    return re.sub(r"(?<=\d) (?=[KMGT]iB)", "\N{NO-BREAK SPACE}", text)


class BulletList(QWidget):
    """Bullets appear once there are two. It takes no room while there are none."""

    def __init__(self, role: Role = "") -> None:
        super().__init__()
        self.points: list[str] = []
        self._role: Role = role
        self._layout = column(spacing=2)
        self.setLayout(self._layout)

    def show_points(self, points: Sequence[str]) -> None:
        said = list(filter(None, points))
        self.setVisible(bool(said))
        if said == self.points:
            return
        self.points = said
        clear(self._layout)
        for point in said:
            line = row(spacing=6)
            if len(said) > 1:
                line.addWidget(Label("•", self._role), alignment=Qt.AlignmentFlag.AlignTop)
            line.addWidget(Label(with_whole_sizes(point), self._role, wrap=True), 1)
            self._layout.addLayout(line)
