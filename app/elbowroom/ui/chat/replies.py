"""Joins the session to the history: one reply at a time, recorded whichever chat is shown."""

import time
from collections.abc import Callable
from contextlib import suppress

from PySide6.QtCore import QObject, Signal

from elbowroom.chat.events import Done, Generated, Prompted
from elbowroom.chat.history import Recorder, StoredMessage
from elbowroom.errors import UserError
from elbowroom.settings import ChatSettings
from elbowroom.ui.background import Background
from elbowroom.ui.session import Session

# Indexing more than this for the search would hold up the window.
_LONG_REPLY_CHARACTERS = 40_000
_CLOSING_WAIT_S = 15


class StillWriting(UserError):
    """Only one reply is written at a time."""


class Replies(QObject):
    accepted = Signal()
    grew = Signal(int, object)  # the reply's number, Generated
    ended = Signal(object, object)  # Recorder, and the UserError if it failed
    not_saved = Signal(object)  # UserError
    saved_late = Signal()

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self.running: Recorder | None = None
        # Kept in memory, and shown from there, until the disk has room again.
        self._unsaved: list[Recorder] = []
        self._saving = Background(self)
        session.prompted.connect(self._heard)
        session.text.connect(self._heard)
        session.done.connect(self._end)
        session.failed.connect(self._end)

    def start(self, begin: Callable[[str, ChatSettings], Recorder]) -> Recorder:
        """`begin` is given the model's name and the settings. Raises `UserError`."""
        session = self._session
        if self.running:
            raise StillWriting("A reply is still being written.", "Wait, or stop it with Esc.")
        if not session.model:
            raise UserError("No model is chosen.", "Choose one, then send the message again.")
        self.save_unsaved()
        name = session.info.name if session.info else session.model.stem
        self.running = recorder = begin(name, session.chat_settings)
        session.ask(recorder.request)
        return recorder

    def latest(self, message: int) -> StoredMessage | None:
        """A reply of which the disk may not have everything."""
        recorders = filter(None, [self.running, *self._unsaved])
        return next(
            (recorder.reply for recorder in recorders if recorder.reply_id == message), None
        )

    def save_unsaved(self) -> None:
        while self._unsaved:
            self._unsaved[0].settle()
            del self._unsaved[0]
            self.saved_late.emit()

    def save_now(self) -> None:
        """All that is shown, without ending a reply. Raises `UserError`."""
        self._saving.join(time.monotonic() + _CLOSING_WAIT_S)
        self.save_unsaved()
        if self.running:
            self.running.flush()

    def close(self) -> None:
        recorder, self.running = self.running, None
        self._saving.join(time.monotonic() + _CLOSING_WAIT_S)
        self._saving.close()
        with suppress(UserError):
            if recorder and recorder.reply.ending != "writing":
                recorder.settle()
            elif recorder:
                self._session.stop()
                recorder.abandon()
        with suppress(UserError):
            self.save_unsaved()

    def _heard(self, event: Prompted | Generated) -> None:
        if not (recorder := self.running):
            return
        try:
            recorder.feed(event)
        except UserError as error:
            self._session.stop()
            self.not_saved.emit(error)
        if isinstance(event, Generated):
            self.grew.emit(recorder.reply_id, event)
        else:
            self.accepted.emit()

    def _end(self, outcome: Done | UserError) -> None:
        if not (recorder := self.running):
            return

        def save(_: object = None) -> None:
            if isinstance(outcome, Done):
                recorder.finish(outcome)
            else:
                recorder.fail(outcome)

        def saved(error: UserError | None) -> None:
            self.running = None
            if error:
                self._unsaved.append(recorder)
                self.not_saved.emit(error)
            self.ended.emit(recorder, None if isinstance(outcome, Done) else outcome)

        if len(recorder.reply.text) > _LONG_REPLY_CHARACTERS:
            self._saving.start(save, saved, saved)
            return
        try:
            save()
        except UserError as error:
            saved(error)
        else:
            saved(None)
