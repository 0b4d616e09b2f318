"""Whose message is in the box: each chat keeps its own, and one that is refused comes back."""

from dataclasses import replace

from PySide6.QtCore import QObject

from elbowroom.chat.history import History
from elbowroom.ui.chat.composer.panel import Composer
from elbowroom.ui.chat.composer.unsent_store import Unsent, UnsentMessage, UnsentStore


class UnsentKeeper(QObject):
    """A chat of None is the one that has not begun."""

    def __init__(self, composer: Composer, history: History, parent: QObject) -> None:
        super().__init__(parent)
        self._composer = composer
        self._chat: int | None = None
        self._sent = UnsentMessage()
        self.queued: Unsent = []  # to be sent in this order, each when the reply before it ends
        self.store = UnsentStore(history, self._all, self)
        self._others = self.store.read()
        composer.set_draft(self._others.pop(None, UnsentMessage()))
        for changed in (composer.box.textChanged, composer.files.changed):
            changed.connect(self.store.autosave.soon)
        composer.queue.taken_back.connect(self._take_back)

    def show(self, chat: int | None) -> None:
        if chat == self._chat:
            return
        self._others[self._chat] = self._composer.unsent
        self._chat = chat
        self._composer.set_draft(self._others.pop(chat, UnsentMessage()))
        self._set_queue(self.queued)

    def enqueue(self) -> None:
        """Move the message in the box to the end of the queue."""
        unsent = self._composer.unsent
        self._composer.set_draft(unsent.set_aside or UnsentMessage())
        self._set_queue([*self.queued, (self._chat, replace(unsent, set_aside=None))])

    def note_sent(self, began: int) -> None:
        """The first in the queue has gone. If it `began` a chat, what follows it moves there."""
        (chat, self._sent), *rest = self.queued
        if chat is None:
            rest = [(began if each is None else each, unsent) for each, unsent in rest]
            if self._chat is None:
                self._chat = began
        self._set_queue(rest)

    def note_asked_again(self) -> None:
        """A reply was asked for without a message."""
        self._sent = UnsentMessage()

    def give_back(self, sent_in: int, home: int | None) -> None:
        """`home` is None if the chat that the message began has gone with it."""
        self._put_back(home, self._sent.before(self._others.pop(sent_in, UnsentMessage())))

    def give_back_queued(self, chat: int | None) -> None:
        back = [unsent for each, unsent in self.queued if each == chat]
        self._set_queue([(each, unsent) for each, unsent in self.queued if each != chat])
        for unsent in reversed(back):
            self._put_back(chat, unsent)

    def _take_back(self, unsent: UnsentMessage) -> None:
        self._set_queue([each for each in self.queued if each[1] is not unsent])
        self._put_back(self._chat, unsent)
        self._composer.setFocus()

    def _put_back(self, chat: int | None, unsent: UnsentMessage) -> None:
        if chat == self._chat:
            self._composer.set_draft(unsent.before(self._composer.unsent))
        else:
            self._others[chat] = unsent.before(self._others.get(chat, UnsentMessage()))

    def _set_queue(self, queued: Unsent) -> None:
        self.queued = queued
        self._composer.queue.show_queue([unsent for chat, unsent in queued if chat == self._chat])
        self.store.autosave.soon()

    def _all(self) -> Unsent:
        return [*self.queued, *self._others.items(), (self._chat, self._composer.unsent)]
