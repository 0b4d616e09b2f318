"""Lists the open chat's messages that wait for the present reply to end."""

from functools import partial

from PySide6.QtCore import Signal

from elbowroom.ui.chat.drafts import Draft
from elbowroom.ui.widgets import ElidedLabel, Label, Scroller, clear, column, icon_button, row

_SHOWN_CHARACTERS = 200
_TALLEST = 116


class QueueBar(Scroller):
    taken_back = Signal(object)  # Draft

    def __init__(self) -> None:
        rows = column(spacing=0)
        super().__init__(rows, lambda: _TALLEST)
        self._rows = rows
        self.setAccessibleName("Queued messages")
        self.hide()

    def show_queue(self, drafts: list[Draft]) -> None:
        clear(self._rows)
        for draft in drafts:
            text = draft.text.strip() or ", ".join(slot.name for slot in draft.slots)
            back = icon_button("x", "Put back in the box", partial(self.taken_back.emit, draft))
            words = ElidedLabel(text[:_SHOWN_CHARACTERS])
            line = row(Label("Queued", "caption"), words, back)
            line.setStretchFactor(words, 1)
            line.setContentsMargins(17, 0, 7, 0)
            self._rows.addLayout(line)
        self.setVisible(bool(drafts))
