"""Messages that are sent while a reply is being written."""

from PySide6.QtWidgets import QToolButton

from elbowroom.chat.events import Done
from elbowroom.errors import PromptTooLong, UserError
from elbowroom.ui.chat.markdown.blocks import Action
from tests.support.chat_driving import reply, send
from tests.support.chats import exchange, piece, texts


def await_question(qtbot, pane, number):
    qtbot.waitUntil(lambda: len(pane.session.questions) == number)


def test_they_are_sent_in_order_and_leave_the_box_alone(qtbot, pane, history):
    for text in ("One", "Two", "Three"):
        send(pane, text)
    composer = pane.composer
    assert (composer.box.text, composer.problem.isVisible()) == ("", False)
    assert composer.queue.isVisible()
    composer.box.set_text("Half typed")
    for number, text in enumerate("ABC", 1):
        await_question(qtbot, pane, number)
        reply(pane, text)
    assert texts(history, "One") == ["One", "A", "Two", "B", "Three", "C"]
    assert [turn.text for turn in pane.session.questions[1].messages] == ["One", "A", "Two"]
    assert (composer.box.text, composer.queue.isVisible()) == ("Half typed", False)


def test_stopping_a_reply_goes_on_to_the_next_message(qtbot, pane, history):
    send(pane, "One")
    pane.session.text.emit(piece("Wrong"))
    send(pane, "No, this")
    pane.session.done.emit(Done("cancelled"))
    await_question(qtbot, pane, 2)
    assert texts(history, "One") == ["One", "Wrong", "No, this", ""]


def test_those_for_a_new_chat_begin_just_one(qtbot, pane, history):
    send(pane, "One")
    pane.new_chat()
    for text in ("Two", "Three"):
        send(pane, text)
    pane.composer.box.set_text("Four")
    for number in (1, 2, 3):
        await_question(qtbot, pane, number)
        reply(pane, "A")
    assert texts(history, "Two") == ["Two", "A", "Three", "A"]
    assert (pane.chat_id, pane.composer.box.text) == (history.named("Two").id, "Four")


def test_one_can_be_taken_back(pane):
    for text in ("One", "Same", "Same"):
        send(pane, text)
    pane.composer.queue.findChildren(QToolButton)[-1].click()
    assert pane.composer.box.text == "Same" and pane.composer.queue.isVisible()


def test_after_a_refusal_all_come_back_in_order(qtbot, pane):
    for text in ("One", "Two", "Three"):
        send(pane, text)
    pane.composer.box.set_text("Four")
    pane.session.failed.emit(PromptTooLong("Too long."))
    qtbot.wait(20)
    assert pane.composer.box.text == "One\n\nTwo\n\nThree\n\nFour"
    assert len(pane.session.questions) == 1


def test_after_a_failure_the_next_is_not_sent(qtbot, pane):
    send(pane, "One")
    pane.session.text.emit(piece("Half"))
    send(pane, "Two")
    pane.session.failed.emit(UserError("The engine died."))
    qtbot.wait(20)
    assert (pane.composer.box.text, len(pane.session.questions)) == ("Two", 1)
    assert not pane.composer.problem.isVisible()


def test_after_a_restart_they_are_in_the_box(pane, open_pane):
    for text in ("One", "Two", "Two"):
        send(pane, text)
    pane.composer.box.set_text("Three")
    pane.close()
    again = open_pane(pane.session)
    again.open_chat(pane.chat_id)
    assert again.composer.box.text == "Two\n\nTwo\n\nThree"


def test_a_refusal_to_regenerate_goes_when_the_reply_ends(pane, history):
    old = exchange(history, "old", "Q", "A")
    pane.open_chat(old.chat.id)
    send(pane, "More")
    pane.transcript.requested.emit(Action.REGENERATE, old.reply)
    assert "still being written" in pane.composer.problem.label.text()
    reply(pane, "B")
    assert not pane.composer.problem.isVisible()


def test_a_refusal_to_send_an_unread_file_goes_when_it_is_read(qtbot, pane, tmp_path):
    (tmp_path / "a.txt").write_text("Text")
    pane.composer.files.add([tmp_path / "a.txt"])
    send(pane, "Q")
    assert "still being read" in pane.composer.problem.label.text()
    qtbot.waitUntil(lambda: bool(pane.composer.unsent.attachments))
    assert not pane.composer.problem.isVisible()


def test_a_long_queue_leaves_room_for_the_reply(qtbot, pane):
    for number in range(30):
        send(pane, f"Message {number}")
    qtbot.waitUntil(lambda: pane.composer.queue.height() > 60)
    assert pane.composer.queue.height() < 150 < pane.transcript.height()
