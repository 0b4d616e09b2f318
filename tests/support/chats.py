"""Saved chats and recorded replies for tests and benchmarks."""

from elbowroom.chat.conversation import Conversation
from elbowroom.chat.events import Done, Generated, Prompted
from elbowroom.chat.messages import Message
from elbowroom.settings import ChatSettings

SETTINGS = ChatSettings()


def piece(text="", reasoning=""):
    return Generated(Message.of("assistant", text, reasoning).parts, (0.02,), 100)


def answer(recorder, text, reasoning="", left_out=0, notes=(), finish="stop"):
    recorder.feed(Prompted(90, left_out, notes))
    recorder.feed(piece(text, reasoning))
    recorder.finish(Done(finish, 90, 0, 10, 0.08, 41.0, 4.0 if reasoning else 0.0))
    return recorder


def exchange(history, chat, request, reply, model="Model", settings=SETTINGS, files=(), **how):
    return answer(Conversation(history).send(chat, request, model, settings, files), reply, **how)


def texts(history, name):
    return [message.text for message in history.thread(history.named(name).leaf)]
