"""A message that is not sent yet, and the bar that lists those queued behind a reply."""

from dataclasses import dataclass, field, replace
from functools import partial

from PySide6.QtCore import Signal

from elbowroom.chat.attachments import Attachment
from elbowroom.chat.history import StoredMessage
from elbowroom.ui.chat.composer.attachment_list import Slot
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


@dataclass(frozen=True)
class UnsentMessage:
    text: str = ""
    slots: list[Slot] = field(default_factory=list)
    editing: StoredMessage | None = None
    set_aside: "UnsentMessage | None" = None  # what was in the box before the edit began

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.slots)

    @property
    def text_to_send(self) -> str:
        return self.text.strip("\n").rstrip()

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return tuple(slot.attachment for slot in self.slots if slot.attachment)

    def before(self, later: "UnsentMessage") -> "UnsentMessage":
        """A message that came back, together with whatever has been typed since."""
        if self.editing:
            return replace(self, set_aside=later)
        if later.editing:
            return replace(later, set_aside=self.before(later.set_aside or UnsentMessage()))
        text = "\n\n".join(filter(None, [self.text, later.text]))
        return UnsentMessage(text, self.slots + later.slots)


class QueueBar(Scroller):
    taken_back = Signal(object)  # UnsentMessage

    def __init__(self) -> None:
        self._rows = column(spacing=0)
        super().__init__(self._rows, lambda: _TALLEST)
        self.setAccessibleName("Queued messages")
        self.hide()

    def show_queue(self, unsent_messages: list[UnsentMessage]) -> None:
        clear(self._rows)
        for unsent in unsent_messages:
            text = unsent.text.strip() or ", ".join(slot.name for slot in unsent.slots)
            back = icon_button("x", "Put back in the box", partial(self.taken_back.emit, unsent))
            words = ElidedLabel(text[:_SHOWN_CHARACTERS])
            line = row(Label("Queued", "caption"), words, back, margin=(17, 0, 7, 0), grow=words)
            self._rows.addLayout(line)
        self.setVisible(bool(unsent_messages))
