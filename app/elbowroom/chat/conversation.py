"""The rules of a chat, for the window and the command line alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from elbowroom.chat.attachments import Attachment, with_attachments
from elbowroom.chat.history import History, Recorder, StoredMessage
from elbowroom.chat.history.recorder import request_for
from elbowroom.chat.history.records import ReplyDetails
from elbowroom.chat.messages import Message
from elbowroom.chat.request import GenerationRequest
from elbowroom.errors import UserError
from elbowroom.settings import ChatSettings


class StillWriting(UserError):
    """Only one reply is written at a time."""


class Conversation:
    """The open chat, and the one reply that is being written, to it or to a chat left since."""

    def __init__(self, history: History, on_saved_late: Callable[[], None] = lambda: None) -> None:
        self.history = history
        self.chat: int | None = None
        self._on_saved_late = on_saved_late
        self.running: Recorder | None = None
        # Kept in memory, and shown from there, until the disk has room again.
        self._unsaved: list[Recorder] = []

    def send(
        self,
        chat: int | str | None,
        text: str,
        model: str,
        settings: ChatSettings,
        attachments: Sequence[Attachment] = (),
        editing: StoredMessage | None = None,
        replace_system: bool = False,
    ) -> Recorder:
        """To a chat by number, by name (made if needed), or to a new one named after the text.

        An edited message starts a new branch. An old chat keeps its system prompt, unless told.
        """
        asked = StoredMessage(0, 0, None, "user", 0, text, "", tuple(attachments))
        return self._begin(chat, [asked, _blank(model)], editing, settings, replace_system)

    def regenerate(self, reply: StoredMessage, model: str, settings: ChatSettings) -> Recorder:
        return self._begin(reply.chat, [_blank(model)], reply, settings)

    def resume(self, reply: StoredMessage, model: str, settings: ChatSettings) -> Recorder:
        """Write a version that starts with all of this reply and goes on."""
        details = ReplyDetails(model, reasoning_s=reply.details.reasoning_s)
        begun = replace(reply, ending="writing", details=details)
        return self._begin(reply.chat, [begun], reply, settings)

    def prefill_request(
        self,
        typed: str,
        settings: ChatSettings,
        attachments: Sequence[Attachment],
        editing: StoredMessage | None,
    ) -> GenerationRequest:
        """How the request will begin, once more has been typed and sent. Nothing is saved."""
        chat = self.history.chat(self.chat) if self.chat else None
        thread = self.history.thread(editing.parent if editing else chat.leaf) if chat else []
        text = with_attachments(f"{typed}.", attachments).removesuffix(".")
        return request_for([*thread, StoredMessage(0, 0, None, "user", 0, text)], chat, settings)[0]

    def request_up_to(
        self, last: StoredMessage | None, settings: ChatSettings
    ) -> GenerationRequest:
        """For counting how much of the context a branch takes."""
        request, _ = request_for(self.history.thread(last.id if last else None), None, settings)
        return replace(request, messages=request.messages or (Message.of("user", ""),))

    def message(self, number: int) -> StoredMessage | None:
        """Also a reply of which the disk does not have everything."""
        replies = (r.reply for r in (self.running, *self._unsaved) if r and r.reply_id == number)
        return next(replies, None) or self.history.message(number)

    def latest_details(self, path: list[int]) -> ReplyDetails:
        """Of the last reply on a branch that tells how much of the context the chat takes."""
        latest = filter(None, map(self.message, reversed(path[-8:])))
        return next((m.details for m in latest if m.details.prompt_tokens), ReplyDetails())

    def switch_version(self, message: StoredMessage, step: int) -> int:
        versions = self.history.versions(message)
        other = versions[versions.index(message.id) + step]
        self.history.switch_to(message.chat, other)
        return other

    def release(self, is_saved: bool = True) -> None:
        """The running reply has ended."""
        if self.running and not is_saved:
            self._unsaved.append(self.running)
        self.running = None

    def save_unsaved(self) -> None:
        while self._unsaved:
            self._unsaved[0].settle()
            del self._unsaved[0]
            self._on_saved_late()

    def _begin(
        self,
        chat: int | str | None,
        added: list[StoredMessage],
        beside: StoredMessage | None,
        settings: ChatSettings,
        replace_system: bool = False,
    ) -> Recorder:
        if self.running:
            raise StillWriting("A reply is still being written.", "Wait, or stop it with Esc.")
        self.save_unsaved()
        chat = beside.chat if beside else chat
        self.running = Recorder(self.history, chat, added, beside, settings, replace_system)
        return self.running


def _blank(model: str) -> StoredMessage:
    return StoredMessage(0, 0, None, "assistant", 0, "", "", (), "writing", ReplyDetails(model))
