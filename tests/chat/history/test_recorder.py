import time

import pytest

from elbowroom.chat.attachments import Attachment
from elbowroom.chat.conversation import Conversation
from elbowroom.chat.events import Done, Prompted
from elbowroom.chat.history import History
from elbowroom.chat.messages import Message
from elbowroom.errors import PromptTooLong, UserError
from elbowroom.settings import ChatSettings
from tests.support.chats import SETTINGS, answer, exchange, piece, texts


def test_the_model_is_asked_the_whole_branch_with_its_files(history):
    exchange(history, "a", "One", "Uno", reasoning="Hm", files=[Attachment("n.txt", "note")])
    turns = Conversation(history).send("a", "Two", "m", SETTINGS).request.messages
    assert "note" in turns[0].text and turns[0].text.endswith("One")
    assert turns[1:] == (Message.of("assistant", "Uno", "Hm"), Message.of("user", "Two"))


def test_a_chat_keeps_its_system_prompt_unless_told(history):
    def system(given, **how):
        recorder = Conversation(history).send("a", "Hi", "m", ChatSettings(system=given), **how)
        return answer(recorder, "Hello").request.settings.system

    assert [system("Pirate"), system(""), system("Poet")] == ["Pirate"] * 3
    assert [system("Poet", replace_system=True), system("")] == ["Poet"] * 2


def test_editing_regenerating_and_continuing_overwrite_nothing(history):
    first = exchange(history, "a", "Q", "A")
    exchange(history, "a", "Q2", "A2")
    before = history.tree(first.chat.id)
    answer(Conversation(history).regenerate(first.reply, "m", SETTINGS), "B")
    assert texts(history, "a") == ["Q", "B"]
    resumed = answer(Conversation(history).resume(first.reply, "m", SETTINGS), " and more")
    assert resumed.request.messages[-1] == Message.of("assistant", "A")
    assert texts(history, "a") == ["Q", "A and more"]
    history.edit_reply(first.reply, "Mine")
    assert texts(history, "a") == ["Q", "Mine"]
    answer(Conversation(history).send("a", "Q'", "m", SETTINGS, editing=first.asked), "C")
    assert texts(history, "a") == ["Q'", "C"]
    assert history.tree(first.chat.id)[:4] == before
    assert [len(history.versions(message)) for message in before] == [2, 4, 1, 1]
    history.switch_to(first.chat.id, first.reply.id)
    assert texts(history, "a") == ["Q", "A", "Q2", "A2"]


@pytest.mark.parametrize("name", ["old", "new", None])
def test_a_refused_message_leaves_no_trace(history, name):
    old = exchange(history, "old", "Q", "A").chat.id
    before = history.chats(), history.tree(old)
    with pytest.raises(PromptTooLong), Conversation(history).send(name, "zebra", "m", SETTINGS):
        raise PromptTooLong("Too long.")
    assert (history.chats(), history.tree(old)) == before
    assert history.search("zebra") == history.search("new") == []


def test_a_refused_message_stays_if_another_program_has_answered_after_it(history):
    waiting = Conversation(history).send("a", "First", "m", SETTINGS)
    exchange(history, "a", "Second", "Reply")
    waiting.fail(UserError("Refused."))
    assert texts(history, "a") == ["First", "", "Second", "Reply"]


def test_a_failure_keeps_the_text_and_its_cause(history):
    with pytest.raises(UserError), Conversation(history).send("a", "Q", "m", SETTINGS) as recorder:
        recorder.feed(Prompted(9, 0, ("A note",)))
        recorder.feed(piece("Half"))
        raise UserError("The engine died.", "Try again.")
    reply = history.message(recorder.reply_id)
    assert (reply.text, reply.ending) == ("Half", "failed")
    assert (reply.details.error, reply.details.notes) == ("The engine died.", ("A note",))


def test_an_unanswered_message_is_a_turn_of_its_own_and_the_mark_lands_on_a_message(history):
    exchange(history, "a", "One", "", finish="cancelled")
    exchange(history, "a", "Two", "Dos")
    last = exchange(history, "a", "Three", "Tres", left_out=3)
    assert [turn.text for turn in last.request.messages] == ["One", "Two", "Dos", "Three"]
    assert last.reply.details.first_seen == last.asked.id


def test_text_is_saved_though_no_further_token_comes(history):
    recorder = Conversation(history).send("a", "Q", "m", SETTINGS)
    with History() as other:
        for text, whole in (("Slow", "Slow"), ("ly", "Slowly")):
            recorder.feed(piece(text))
            deadline = time.monotonic() + 10
            while other.message(recorder.reply_id).text != whole and time.monotonic() < deadline:
                time.sleep(0.02)
            other.tidy()
            reply = other.message(recorder.reply_id)
            assert (reply.text, reply.ending) == (whole, "writing")
    recorder.finish(Done("stop"))


def test_a_chat_erased_in_mid_reply_stays_erased(history):
    recorder = Conversation(history).send("a", "Q", "m", SETTINGS)
    history.delete(recorder.chat.id)
    history.tidy(undo_seconds=0)
    answer(recorder, "zebra")
    assert history.chats() == history.tree(recorder.chat.id) == history.search("zebra") == []


def test_odd_characters_are_kept(history):
    exchange(history, "a", "nul\0 \r\n 😀", "bad \udcff byte")
    assert texts(history, "a") == ["nul\0 \r\n 😀", "bad ? byte"]


def test_a_refused_message_does_not_cost_the_chat_its_system_prompt(history):
    exchange(history, "a", "Q", "A", settings=ChatSettings(system="Pirate"))
    huge = ChatSettings(system="Too long for the context")
    Conversation(history).send("a", "Hi", "m", huge, replace_system=True).fail(PromptTooLong("No."))
    assert history.named("a").system == "Pirate"
