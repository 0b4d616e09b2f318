"""Whose message is in the box: each chat keeps its own, and one that is refused comes back."""

from PySide6.QtCore import QObject

from elbowroom.chat.history import History
from elbowroom.ui.chat.composer import Composer
from elbowroom.ui.chat.drafts import Draft, DraftStore, Unsent


class UnsentMessages(QObject):
    """A chat of None is the one that has not begun."""

    def __init__(self, composer: Composer, history: History, parent: QObject) -> None:
        super().__init__(parent)
        self._composer = composer
        self._chat: int | None = None
        self._sent = Draft()
        self.store = DraftStore(history, self._all, self)
        self._others = self.store.read()
        composer.set_draft(self._others.pop(None, Draft()))
        for changed in (composer.box.textChanged, composer.files.changed):
            changed.connect(self.store.autosave.soon)

    def show(self, chat: int | None) -> None:
        self._others[self._chat] = self._composer.draft
        self._chat = chat
        self._composer.set_draft(self._others.pop(chat, Draft()))

    def note_sent(self, draft: Draft | None) -> None:
        """None is a reply that was asked for again, which leaves the box alone."""
        self._sent = draft or Draft()
        if draft:
            self._composer.set_draft(draft.set_aside or Draft())

    def give_back(self, sent_in: int, home: int | None) -> None:
        """`home` is None if the chat that the message began has gone with it."""
        back = self._sent.before(self._others.pop(sent_in, Draft()))
        if home == self._chat:
            self._composer.set_draft(back.before(self._composer.draft))
        else:
            self._others[home] = back.before(self._others.get(home, Draft()))

    def _all(self) -> Unsent:
        return [*self._others.items(), (self._chat, self._composer.draft)]
