import pytest

from elbowroom.chat.attachments import Attachment
from elbowroom.chat.conversation import Conversation
from elbowroom.chat.events import Done, Prompted
from elbowroom.chat.history import History
from elbowroom.errors import UserError
from tests.support.chats import SETTINGS, answer, exchange


def test_a_chat_in_memory_writes_nothing_and_forgets_what_got_no_answer(home):
    with History(in_memory=True) as history:
        exchange(history, "a", "One", "Uno")
        stopped = Conversation(history).send("a", "Never mind", "m", SETTINGS)
        stopped.feed(Prompted(9, 0, ()))
        stopped.finish(Done("cancelled"))
        request = exchange(history, "a", "Two", "Dos").request
    assert [message.text for message in request.messages] == ["One", "Uno", "Two"]
    assert (request.chat, list(home.iterdir())) == (None, [])


def test_the_prefill_is_the_start_of_what_is_sent_and_replies_take_turns():
    files = [Attachment("n.txt", "note")]
    with History() as history:
        opened = Conversation(history)
        opened.chat = exchange(history, "a", "One", "Uno").chat.id
        early = opened.prefill_request("", SETTINGS, files, None)
        recorder = opened.send(opened.chat, "Two", "m", SETTINGS, files)
        with pytest.raises(UserError, match="still being written"):
            opened.send(opened.chat, "Three", "m", SETTINGS)
        sent = answer(recorder, "Dos").request
    assert (early.messages[:-1], early.chat) == (sent.messages[:-1], sent.chat)
    assert early.messages[-1].text + "Two" == sent.messages[-1].text
