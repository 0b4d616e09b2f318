"""Saves one reply as it streams, for the window and the command line alike."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from threading import Event, Lock, Thread
from typing import Self

from elbowroom.chat.attachments import Attachment
from elbowroom.chat.events import Done, Generated, Prompted
from elbowroom.chat.history import chats, messages, search_index
from elbowroom.chat.history.records import Chat, Ending, ReplyDetails, StoredMessage
from elbowroom.chat.history.requests import turns_of
from elbowroom.chat.history.store import History
from elbowroom.chat.request import GenerationRequest
from elbowroom.errors import UserError
from elbowroom.settings import ChatSettings

_SAVE_EVERY_S = 0.5


class Recorder:
    """Start with `send`, `resend`, `regenerate` or `resume`, then ask the model `request`:

        with Recorder.send(history, "notes", text, model_name, settings) as recorder:
            recorder.finish(runtime.reply(model, load, recorder.question, recorder.feed, cancel))

    An exception in the block calls `fail`. If the reply ends before the model has accepted the
    prompt, all that the recorder added is taken out again, and `withdrawn` is true.
    """

    def __init__(
        self,
        history: History,
        connection: sqlite3.Connection,
        chat: Chat,
        settings: ChatSettings,
        reply: StoredMessage,
        asked: StoredMessage | None = None,
    ) -> None:
        self.chat = chat
        self.asked = asked and messages.add(connection, asked)
        self.withdrawn = False
        self._database = history.database
        self._begun = messages.add(
            connection, replace(reply, parent=self.asked.id) if self.asked else reply
        )
        turns, self._turn_starts = turns_of(messages.thread(connection, self._begun.id))
        self.request = GenerationRequest(turns, replace(settings, system=chat.system), chat.id)
        self._details = reply.details
        self._ending: Ending = "writing"
        self._created_chat = False
        self._former_system = chat.system
        self._accepted = False
        self._settled = False
        self._pieces: list[Generated] = []
        self._saved_pieces: int | None = None  # None until the details have been saved too
        self._saving = Lock()
        self._save_error: UserError | None = None
        self._ended = Event()
        self._saver = Thread(target=self._keep_saving, name="save reply", daemon=True)

    @classmethod
    def send(
        cls,
        history: History,
        chat: int | str | None,
        text: str,
        model: str,
        settings: ChatSettings,
        attachments: Sequence[Attachment] = (),
        replace_system: bool = False,
    ) -> Self:
        """Add to a chat by number, by name (made if needed), or to a new one named after the text.

        A new chat takes the system prompt in `settings`. An old one keeps its own, unless
        `replace_system` is true.
        """
        with history.database.writing() as connection:
            if chat is None:
                title = chats.title_for(text.strip() or " ".join(a.name for a in attachments))
                chat = chats.unused_name(connection, title)
            if isinstance(chat, int):
                old: Chat | None = chats.existing(connection, chat)
            else:
                old = chats.named(connection, chat)
            found = old or chats.create(connection, str(chat), settings.system)
            if replace_system:
                chats.set_system(connection, found.id, settings.system)
                found = chats.existing(connection, found.id)
            asked = StoredMessage(0, found.id, found.leaf, "user", 0, text, "", tuple(attachments))
            recorder = cls(history, connection, found, settings, _blank(asked, model), asked)
            recorder._created_chat = old is None
            recorder._former_system = (old or found).system
            return recorder

    @classmethod
    def resend(
        cls, history: History, edited: StoredMessage, model: str, settings: ChatSettings
    ) -> Self:
        """Answer a changed copy of the user's message, on a new branch."""
        return cls._branch(history, settings, _blank(edited, model), edited)

    @classmethod
    def regenerate(
        cls, history: History, reply: StoredMessage, model: str, settings: ChatSettings
    ) -> Self:
        """Write another version of a reply."""
        return cls._branch(history, settings, _blank(reply, model))

    @classmethod
    def resume(
        cls, history: History, reply: StoredMessage, model: str, settings: ChatSettings
    ) -> Self:
        """Write a version that starts with all of this reply and goes on."""
        details = ReplyDetails(model, reasoning_s=reply.details.reasoning_s)
        return cls._branch(history, settings, replace(reply, ending="writing", details=details))

    @classmethod
    def _branch(
        cls,
        history: History,
        settings: ChatSettings,
        reply: StoredMessage,
        asked: StoredMessage | None = None,
    ) -> Self:
        with history.database.writing() as connection:
            chat = chats.existing(connection, reply.chat)
            return cls(history, connection, chat, settings, reply, asked)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._ending != "writing":
            return
        if isinstance(error, Exception):
            # The first error is the one to report.
            with suppress(UserError):
                self.fail(error)
        else:
            self.finish(Done("cancelled"))

    @property
    def reply_id(self) -> int:
        return self._begun.id

    @property
    def reply(self) -> StoredMessage:
        """As it stands, saved or not."""
        return self._with(self._pieces)

    def feed(self, event: object) -> None:
        """Takes any of the runtime's events, and never waits for the disk.

        Raises once saving has failed: the reply should then stop, as no more could be kept.
        """
        if isinstance(event, Generated):
            self._pieces.append(event)
        elif isinstance(event, Prompted):
            left_out = min(event.messages_left_out, len(self._turn_starts) - 1)
            self._details = replace(
                self._details,
                prompt_tokens=event.tokens,
                first_seen=self._turn_starts[left_out] if left_out > 0 else None,
                notes=event.notes,
            )
        else:
            return
        if not self._accepted:
            self._accepted = True
            self._saver.start()
        error, self._save_error = self._save_error, None
        if error:
            raise error

    def finish(self, done: Done) -> None:
        self._details = replace(
            self._details,
            prompt_tokens=done.prompt_tokens or self._details.prompt_tokens,
            reply_tokens=done.reply_tokens,
            first_token_s=done.first_token_s,
            tokens_per_s=done.tokens_per_s,
            reasoning_s=self._details.reasoning_s + done.reasoning_s,
        )
        self._end(done.finish)

    def fail(self, error: Exception) -> None:
        cause = error.cause if isinstance(error, UserError) else str(error)
        self._details = replace(
            self._details,
            error=cause,
            reply_tokens=sum(len(piece.latencies) for piece in self._pieces),
        )
        self._end("failed")

    def abandon(self) -> None:
        """Stop without withdrawing anything, when there is nowhere to give the message back."""
        self._end("cancelled", may_withdraw=False)

    def flush(self) -> None:
        """Put all that there is so far on the disk now. The reply may go on."""
        if self._ending != "writing":
            self.settle()
        elif self._accepted:
            self._save_fresh()

    def settle(self) -> None:
        """Write the outcome. Call it again if `finish` or `fail` could not save."""
        if self._settled:
            return
        with self._database.writing() as connection:
            if self.withdrawn:
                self._withdraw(connection)
            else:
                messages.save(connection, self.reply)
        self._settled = True

    def _end(self, ending: Ending, may_withdraw: bool = True) -> None:
        self._ended.set()
        if self._accepted:
            self._saver.join()
        self._ending = ending
        self.withdrawn = may_withdraw and not self._accepted
        self.settle()

    def _with(self, pieces: list[Generated]) -> StoredMessage:
        return replace(
            self._begun,
            text=self._begun.text + "".join(piece.text for piece in pieces),
            reasoning=self._begun.reasoning + "".join(piece.reasoning for piece in pieces),
            ending=self._ending,
            details=self._details,
        )

    def _keep_saving(self) -> None:
        """On a clock, so that text is saved even when the next token takes long."""
        while not self._ended.wait(_SAVE_EVERY_S):
            try:
                self._save_fresh()
            except UserError as error:
                self._save_error = error

    def _save_fresh(self) -> None:
        with self._saving:
            saved = self._saved_pieces
            fresh = self._pieces[saved:]
            if saved is not None and not fresh:
                return
            with self._database.writing() as connection:
                if saved is None:
                    messages.save(connection, self._with(fresh))
                else:
                    text = "".join(piece.text for piece in fresh)
                    reasoning = "".join(piece.reasoning for piece in fresh)
                    messages.extend(connection, self._begun.id, text, reasoning)
            self._saved_pieces = (saved or 0) + len(fresh)

    def _withdraw(self, connection: sqlite3.Connection) -> None:
        chat, reply, first = self.chat.id, self._begun.id, self.asked or self._begun
        if connection.execute(
            "SELECT 1 FROM messages WHERE chat = ? AND parent IN (?, ?) AND id != ?",
            (chat, first.id, reply, reply),
        ).fetchone():
            # Another program has built on these messages meanwhile.
            messages.save(connection, self.reply)
            return
        messages.erase(connection, chat, {first.id, reply})
        connection.execute(
            "UPDATE chats SET updated = iif(leaf = :reply, :updated, updated),"
            " leaf = iif(leaf = :reply, :leaf, leaf) WHERE id = :chat",
            {"reply": reply, "updated": self.chat.updated, "leaf": self.chat.leaf, "chat": chat},
        )
        connection.execute(
            "UPDATE chats SET system = ? WHERE id = ? AND system = ?",
            (self._former_system, chat, self.chat.system),
        )
        if self._created_chat:
            gone = connection.execute("DELETE FROM chats WHERE id = ? AND leaf IS NULL", (chat,))
            if gone.rowcount:
                search_index.remove(connection, chat, None)


def _blank(beside: StoredMessage, model: str) -> StoredMessage:
    return StoredMessage(
        0,
        beside.chat,
        beside.parent,
        "assistant",
        0,
        "",
        ending="writing",
        details=ReplyDetails(model),
    )
