"""Each chat's unsent message, kept from one start to the next."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from PySide6.QtCore import QObject, QTimer, Signal

from elbowroom.chat.attachments import Attachment
from elbowroom.chat.history import History, StoredMessage
from elbowroom.chat.unsent_file import StoredUnsent, UnsentFile
from elbowroom.errors import UserError
from elbowroom.ui.autosave import Autosave
from elbowroom.ui.chat.composer.attachment_list import Slot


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
            return UnsentMessage(self.text, self.slots, self.editing, later)
        if later.editing:
            aside = self.before(later.set_aside or UnsentMessage())
            return UnsentMessage(later.text, later.slots, later.editing, aside)
        text = "\n\n".join(filter(None, [self.text, later.text]))
        return UnsentMessage(text, self.slots + later.slots)


Unsent = list[
    tuple[int | None, UnsentMessage]
]  # each with its chat; None is the one that has not begun


class UnsentStore(QObject):
    """Saves a moment after each change."""

    failed = Signal(str)

    def __init__(self, history: History, unsent: Callable[[], Unsent], parent: QObject) -> None:
        super().__init__(parent)
        self._history, self._file = history, UnsentFile()
        self.autosave = Autosave(lambda: partial(self._write, unsent()), self)
        self.autosave.failed.connect(self.failed)

    def read(self) -> dict[int | None, UnsentMessage]:
        """Several for one chat, as two windows leave them, are joined."""
        unsent_messages: dict[int | None, UnsentMessage] = {}
        try:
            for stored in reversed(self._file.open()):
                unsent, later = self._restored(stored), unsent_messages.get(stored.chat)
                unsent_messages[stored.chat] = unsent.before(later) if later else unsent
        except UserError as error:
            self._file = UnsentFile()  # What is not shown must not count as deleted.
            self._tell(f"{error} Until then, unsent messages are not kept.")
            return {}
        if names := ", ".join(self._file.missing):
            self._tell(f"The saved text of {names} is gone. Attach it again.")
        return unsent_messages

    def _tell(self, text: str) -> None:
        QTimer.singleShot(0, self, lambda: self.failed.emit(text))

    def _write(self, by_chat: Unsent) -> None:
        self._file.save(
            [
                _stored(chat, unsent)
                for chat, unsent in by_chat
                if (unsent.editing or not unsent.is_empty)
                and (not chat or self._history.chat(chat))
            ]
        )

    def _restored(self, stored: StoredUnsent) -> UnsentMessage:
        return UnsentMessage(
            stored.text,
            [Slot(attachment.name, attachment) for attachment in stored.attachments],
            self._history.message(stored.editing) if stored.editing else None,
            self._restored(stored.set_aside) if stored.set_aside else None,
        )


def _stored(chat: int | None, unsent: UnsentMessage) -> StoredUnsent:
    editing = unsent.editing.id if unsent.editing else None
    aside = _stored(chat, unsent.set_aside) if unsent.set_aside else None
    return StoredUnsent(chat, unsent.text, unsent.attachments, editing, aside)
