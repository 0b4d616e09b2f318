"""From saved messages to what the model is asked."""

from dataclasses import replace

from elbowroom.chat.attachments import with_attachments
from elbowroom.chat.history.records import StoredMessage
from elbowroom.chat.history.store import History
from elbowroom.chat.messages import Message
from elbowroom.chat.request import GenerationRequest
from elbowroom.settings import ChatSettings


def upcoming(
    history: History,
    chat: int | None,
    editing: StoredMessage | None,
    text: str,
    settings: ChatSettings,
) -> GenerationRequest:
    """What sending this text would ask. Nothing is saved."""
    found = history.chat(chat) if chat else None
    thread = history.thread(editing.parent if editing else found.leaf) if found else []
    turns, _ = turns_of([*thread, StoredMessage(0, 0, None, "user", 0, text)])
    return GenerationRequest(
        turns, replace(settings, system=found.system) if found else settings, chat
    )


def turns_of(thread: list[StoredMessage]) -> tuple[tuple[Message, ...], list[int]]:
    """What the model reads, and the message that each turn is.

    An empty reply is left out. The messages on either side of it stay two turns, so that a full
    context can drop the first.
    """
    turns: list[Message] = []
    starts: list[int] = []
    for message in thread:
        if message.role == "user":
            turns.append(Message.of("user", with_attachments(message.text, message.attachments)))
        elif message.text or (message.reasoning and message is thread[-1]):
            turns.append(Message.of("assistant", message.text, message.reasoning))
        else:
            continue
        starts.append(message.id)
    return tuple(turns), starts
