"""Lists the open chat's messages that wait for the present reply to end."""

from functools import partial

from PySide6.QtCore import Signal

from elbowroom.ui.chat.composer.unsent_store import UnsentMessage
from elbowroom.ui.widgets.controls import (
    ElidedLabel,
    Label,
    Scroller,
    clear,
    column,
    icon_button,
    row,
)

_SHOWN_CHARACTERS = 200
_TALLEST = 116


class QueueBar(Scroller):
    taken_back = Signal(object)  # UnsentMessage

    def __init__(self) -> None:
        rows = column(spacing=0)
        super().__init__(rows, lambda: _TALLEST)
        self._rows = rows
        self.setAccessibleName("Queued messages")
        self.hide()

    def show_queue(self, unsent_messages: list[UnsentMessage]) -> None:
        clear(self._rows)
        for unsent in unsent_messages:
            text = unsent.text.strip() or ", ".join(slot.name for slot in unsent.slots)
            back = icon_button("x", "Put back in the box", partial(self.taken_back.emit, unsent))
            words = ElidedLabel(text[:_SHOWN_CHARACTERS])
            line = row(Label("Queued", "caption"), words, back)
            line.setStretchFactor(words, 1)
            line.setContentsMargins(17, 0, 7, 0)
            self._rows.addLayout(line)
        self.setVisible(bool(unsent_messages))
