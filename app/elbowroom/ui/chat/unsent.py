"""Whose message is in the box: each chat keeps its own, and one that is refused comes back."""

from dataclasses import replace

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
        self.queued: Unsent = []  # to be sent in this order, each when the reply before it ends
        self.store = DraftStore(history, self._all, self)
        self._others = self.store.read()
        composer.set_draft(self._others.pop(None, Draft()))
        for changed in (composer.box.textChanged, composer.files.changed):
            changed.connect(self.store.autosave.soon)
        composer.queue.taken_back.connect(self._take_back)

    def show(self, chat: int | None) -> None:
        if chat == self._chat:
            return
        self._others[self._chat] = self._composer.draft
        self._chat = chat
        self._composer.set_draft(self._others.pop(chat, Draft()))
        self._set_queue(self.queued)

    def enqueue(self) -> None:
        """Move the message in the box to the end of the queue."""
        draft = self._composer.draft
        self._composer.set_draft(draft.set_aside or Draft())
        self._set_queue([*self.queued, (self._chat, replace(draft, set_aside=None))])

    def note_sent(self, began: int) -> None:
        """The first in the queue has gone. If it `began` a chat, what follows it moves there."""
        (chat, self._sent), *rest = self.queued
        if chat is None:
            rest = [(began if each is None else each, draft) for each, draft in rest]
            if self._chat is None:
                self._chat = began
        self._set_queue(rest)

    def note_asked_again(self) -> None:
        """A reply was asked for without a message."""
        self._sent = Draft()

    def give_back(self, sent_in: int, home: int | None) -> None:
        """`home` is None if the chat that the message began has gone with it."""
        self._put_back(home, self._sent.before(self._others.pop(sent_in, Draft())))

    def give_back_queued(self, chat: int | None) -> None:
        back = [draft for each, draft in self.queued if each == chat]
        self._set_queue([(each, draft) for each, draft in self.queued if each != chat])
        for draft in reversed(back):
            self._put_back(chat, draft)

    def _take_back(self, draft: Draft) -> None:
        self._set_queue([each for each in self.queued if each[1] is not draft])
        self._put_back(self._chat, draft)
        self._composer.setFocus()

    def _put_back(self, chat: int | None, draft: Draft) -> None:
        if chat == self._chat:
            self._composer.set_draft(draft.before(self._composer.draft))
        else:
            self._others[chat] = draft.before(self._others.get(chat, Draft()))

    def _set_queue(self, queued: Unsent) -> None:
        self.queued = queued
        self._composer.queue.show_queue([draft for chat, draft in queued if chat == self._chat])
        self.store.autosave.soon()

    def _all(self) -> Unsent:
        return [*self.queued, *self._others.items(), (self._chat, self._composer.draft)]
