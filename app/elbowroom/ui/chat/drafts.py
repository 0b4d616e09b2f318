"""Each chat's unsent message, kept from one start to the next."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from PySide6.QtCore import QObject, QTimer, Signal

from elbowroom.chat.attachments import Attachment
from elbowroom.chat.draft_file import DraftFile, StoredDraft
from elbowroom.chat.history import History, Message
from elbowroom.errors import UserError
from elbowroom.ui.autosave import Autosave
from elbowroom.ui.chat.attachment_list import Slot


@dataclass(frozen=True)
class Draft:
    text: str = ""
    slots: list[Slot] = field(default_factory=list)
    editing: Message | None = None
    set_aside: "Draft | None" = None  # what was in the box before the edit began

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.slots)

    @property
    def text_to_send(self) -> str:
        return self.text.strip("\n").rstrip()

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return tuple(slot.attachment for slot in self.slots if slot.attachment)

    def before(self, later: "Draft") -> "Draft":
        """A message that came back, together with whatever has been typed since."""
        if self.editing:
            return Draft(self.text, self.slots, self.editing, later)
        if later.editing:
            aside = self.before(later.set_aside or Draft())
            return Draft(later.text, later.slots, later.editing, aside)
        text = "\n\n".join(filter(None, [self.text, later.text]))
        return Draft(text, self.slots + later.slots)


Unsent = list[tuple[int | None, Draft]]  # each with its chat; None is the one that has not begun


class DraftStore(QObject):
    """Saves a moment after each change."""

    failed = Signal(str)

    def __init__(self, history: History, unsent: Callable[[], Unsent], parent: QObject) -> None:
        super().__init__(parent)
        self._history, self._file = history, DraftFile()
        self.autosave = Autosave(lambda: partial(self._write, unsent()), self)
        self.autosave.failed.connect(self.failed)

    def read(self) -> dict[int | None, Draft]:
        """Several for one chat, as two windows leave them, are joined."""
        drafts: dict[int | None, Draft] = {}
        try:
            for stored in reversed(self._file.open()):
                draft, later = self._draft(stored), drafts.get(stored.chat)
                drafts[stored.chat] = draft.before(later) if later else draft
        except UserError as error:
            self._file = DraftFile()  # What is not shown must not count as deleted.
            self._tell(f"{error} Until then, unsent messages are not kept.")
            return {}
        if names := ", ".join(self._file.missing):
            self._tell(f"The saved text of {names} is gone. Attach it again.")
        return drafts

    def _tell(self, text: str) -> None:
        QTimer.singleShot(0, self, lambda: self.failed.emit(text))

    def _write(self, unsent: Unsent) -> None:
        self._file.save(
            [
                _stored(chat, draft)
                for chat, draft in unsent
                if (draft.editing or not draft.is_empty) and (not chat or self._history.chat(chat))
            ]
        )

    def _draft(self, stored: StoredDraft) -> Draft:
        return Draft(
            stored.text,
            [Slot(attachment.name, attachment) for attachment in stored.attachments],
            self._history.message(stored.editing) if stored.editing else None,
            self._draft(stored.set_aside) if stored.set_aside else None,
        )


def _stored(chat: int | None, draft: Draft) -> StoredDraft:
    editing = draft.editing.id if draft.editing else None
    aside = _stored(chat, draft.set_aside) if draft.set_aside else None
    return StoredDraft(chat, draft.text, draft.attachments, editing, aside)
