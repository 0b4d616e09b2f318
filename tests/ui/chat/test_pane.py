import psutil
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QInputMethodEvent
from PySide6.QtWidgets import (
    QApplication,
    QFileDialog,
    QLabel,
    QLineEdit,
    QPlainTextEdit,
    QToolButton,
)

from elbowroom.chat.conversation import Conversation
from elbowroom.chat.events import Done
from elbowroom.chat.history import History
from elbowroom.errors import PromptTooLong
from elbowroom.ui.widgets.dialogs import Dialog
from tests.support.chat_driving import click, press, reply, send, shown
from tests.support.chats import SETTINGS, exchange, piece, texts


def drop(pane, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path)])
    how = Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    entering = QDragEnterEvent(QPointF(9, 9), *how)
    QApplication.sendEvent(pane, entering)
    if entering.isAccepted():
        QApplication.sendEvent(pane, QDropEvent(QPointF(9, 9), *how))
    return entering.isAccepted()


def test_enter_sends_except_with_shift_or_while_composing(pane):
    box = pane.composer.box
    press(Qt.Key.Key_Return)
    press(Qt.Key.Key_A)
    press(Qt.Key.Key_Return, Qt.KeyboardModifier.ShiftModifier)
    QApplication.sendEvent(box, QInputMethodEvent("にほん", []))
    press(Qt.Key.Key_Return)
    assert pane.session.questions == []
    commit = QInputMethodEvent()
    commit.setCommitString("日本")
    QApplication.sendEvent(box, commit)
    press(Qt.Key.Key_Return)
    assert (pane.session.questions[0].messages[0].text, box.text) == ("a\n日本", "")


def test_a_refused_message_returns_to_its_own_box_with_what_was_typed_since(pane, history):
    other = exchange(history, "other", "Q", "A").chat.id
    send(pane, "Too long")
    pane.composer.box.set_text("Later")
    pane.session.failed.emit(PromptTooLong("It takes 9 tokens."))
    assert (pane.composer.box.text, pane.chat_id) == ("Too long\n\nLater", None)
    assert "9 tokens" in pane.composer.problem.label.text()
    send(pane, "Again")
    pane.open_chat(other)
    pane.session.done.emit(Done("cancelled"))
    assert pane.composer.box.text == ""
    pane.new_chat()
    assert pane.composer.box.text == "Again"
    assert [chat.name for chat in history.chats()] == ["other"]


def test_typing_after_a_click_in_the_transcript_goes_to_the_box(pane, history):
    pane.open_chat(exchange(history, "a", "Q", "A").chat.id)
    pane.transcript.setFocus()
    for key in ("r", "e"):
        press(key)
    assert (pane.composer.box.text, pane.session.questions) == ("re", [])


def test_without_a_model_the_message_stays(open_pane, session, history):
    pane = open_pane(session)
    send(pane, "Hello")
    assert (pane.composer.box.text, history.chats()) == ("Hello", [])
    assert "No model" in pane.composer.problem.label.text()


def test_switching_chats_during_a_reply_loses_nothing(qtbot, pane, history):
    other = exchange(history, "other", "Q", "A").chat.id
    send(pane, "Story")
    first = pane.chat_id
    pane.session.text.emit(piece("Once "))
    pane.open_chat(other)
    pane.session.text.emit(piece("upon "))
    send(pane, "Not now")
    assert "upon" not in shown(qtbot, pane) and len(pane.session.questions) == 1
    pane.open_chat(first)
    reply(pane, "a time")
    assert "Once upon a time" in shown(qtbot, pane)
    assert texts(history, "Story") == ["Story", "Once upon a time"]
    qtbot.waitUntil(lambda: texts(history, "other") == ["Q", "A", "Not now", ""])
    assert pane.chat_id == first


def test_editing_a_reply_asks_nothing_and_escape_cancels(qtbot, pane, history):
    pane.open_chat(exchange(history, "a", "Q", "A").chat.id)
    click(pane, "action:EDIT")
    assert pane.composer.box.text == "A"
    press(Qt.Key.Key_Escape)
    assert pane.composer.box.text == ""
    click(pane, "action:EDIT")
    send(pane, "Mine")
    assert (texts(history, "a"), pane.session.questions) == (["Q", "Mine"], [])
    assert "Edited" in shown(qtbot, pane)


def test_a_chat_keeps_its_system_prompt_until_the_user_takes_the_new_one(pane):
    pane.session.set_values({"system": "Pirate"})
    send(pane, "One")
    reply(pane, "A")
    pane.session.set_values({"system": "Poet"})
    send(pane, "Two")
    reply(pane, "B")
    pane.system_bar.adopt.click()
    send(pane, "Three")
    assert [q.settings.system for q in pane.session.questions] == ["Pirate", "Pirate", "Poet"]


def test_the_window_shows_what_another_program_writes(qtbot, pane, sidebar, history):
    pane.open_chat(exchange(history, "a", "Q", "A").chat.id)
    with History() as other, Conversation(other).send("a", "Outside", "m", SETTINGS) as recorder:
        exchange(other, "b", "Q", "A")
        for word in ("Live", " text"):
            recorder.feed(piece(word))
            qtbot.waitUntil(lambda: recorder.reply.text in pane.transcript.toPlainText())
    assert sidebar.chats.row_of(history.named("b").id) > 0


def test_closing_in_mid_reply_keeps_everything(pane, history):
    send(pane, "Waiting for the load")
    pane.close()
    assert texts(history, "Waiting for the load") == ["Waiting for the load", ""]


def test_a_full_disk_stops_the_reply_and_it_is_saved_once_there_is_room(qtbot, pane, history):
    resource = pytest.importorskip("resource")
    send(pane, "Q")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, usual[1]))
    try:
        qtbot.waitUntil(lambda: pane.session.text.emit(piece("word ")) and pane.session.stops > 0)
        pane.session.done.emit(Done("cancelled"))
        assert "free space" in pane.composer.problem.label.text()
        assert "word word" in shown(qtbot, pane) and texts(history, "Q") == ["Q", ""]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    qtbot.waitUntil(lambda: texts(history, "Q")[1].startswith("word word"))
    assert not pane.composer.problem.isVisible()


def test_files_that_cannot_be_attached_are_named_and_models_are_passed_on(qtbot, pane, tmp_path):
    assert not drop(pane, tmp_path / "model.GGUF")
    assert drop(pane, tmp_path / "missing.txt")
    qtbot.waitUntil(lambda: "missing.txt" in pane.composer.problem.label.text())
    assert pane.composer.files.slots == []


def test_a_real_model_reads_a_file_refuses_stops_dies_and_goes_on(
    qtbot, open_pane, session, history, chat_model, tmp_path
):
    def outcome(signal):
        return qtbot.waitSignal(signal, timeout=120_000)

    pane = open_pane(session)
    session.set_values({"context": 512, "max_tokens": 6, "temperature": 0})
    session.choose_model(chat_model)
    (tmp_path / "note.txt").write_text("The key is under the mat.")
    drop(pane, tmp_path / "note.txt")
    qtbot.waitUntil(lambda: 10 < pane.composer.meter.used < 30, timeout=60_000)
    with outcome(session.done) as done:
        send(pane, "Key")
    assert pane.composer.meter.used == done.args[0].prompt_tokens + done.args[0].reply_tokens
    assert "note.txt" in shown(qtbot, pane) and "tok/s" in shown(qtbot, pane)

    with outcome(session.failed):
        send(pane, "word " * 900)
    assert "512" in pane.composer.problem.label.text() and pane.composer.box.text == "word " * 900
    assert len(texts(history, "Key")) == 2

    session.set_values({"max_tokens": 400})
    for end, ending in ((lambda: press(Qt.Key.Key_Escape), "Stopped"), (kill_engine, "Failed")):
        with outcome(session.text):
            send(pane, "Write a very long story about a dragon.")
        with outcome(pane.replies.ended):
            end()
        written = texts(history, "Key")[-1]
        assert written and ending in shown(qtbot, pane)

    session.set_values({"max_tokens": 6})
    with outcome(session.done):
        click(pane, "action:CONTINUE")
    continued = texts(history, "Key")[-1]
    assert continued.startswith(written) and continued != written


def kill_engine():
    max(psutil.Process().children(), key=lambda child: child.memory_info().rss).kill()


def test_the_scroll_bar_shows_only_when_there_is_more_to_see(qtbot, pane, history):
    def is_drawn(text):
        pane.open_chat(exchange(history, str(len(text)), "Q", text).chat.id)
        shown(qtbot, pane)
        picture = pane.transcript.verticalScrollBar().grab().toImage()
        return len({picture.pixel(x, picture.height() - 15) for x in range(picture.width())}) > 1

    assert [is_drawn(text) for text in ("Short", "Long\n\n" * 99, "Tiny")] == [False, True, False]


def test_the_paper_clip_attaches_several_files(qtbot, pane, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(name)
    pane.composer.attach.click()
    dialog = pane.window().findChild(QFileDialog)
    dialog.setDirectory(str(tmp_path))
    dialog.findChild(QLineEdit, "fileNameEdit").setText('"a.txt" "b.txt"')
    dialog.accept()
    qtbot.waitUntil(lambda: [file.text for file in pane.composer.unsent.attachments] == ["a", "b"])
    assert pane.window().focusWidget() is pane.composer.box


def test_an_attachment_shows_its_encoding_unless_it_is_utf_8(qtbot, pane, tmp_path):
    for encoding in ("cp1252", "utf-8"):
        (tmp_path / encoding).write_text("Name;Stadt\nMüller;Köln\nWeiß;Zürich", encoding)
        drop(pane, tmp_path / encoding)
    qtbot.waitUntil(lambda: len(pane.composer.unsent.attachments) == 2)
    QApplication.processEvents()  # A layout shows its new widgets at the next turn of the loop.
    labels = [label for label in pane.composer.files.findChildren(QLabel) if not label.isHidden()]
    assert not any("UTF" in label.text() for label in labels)
    assert any(label.text().startswith("Windows-1252 · ") for label in labels)


def test_the_system_prompt_is_edited_in_its_dialog(pane):
    pane.session.set_values({"system": "Be <b>brief</b>"})
    send(pane, "Q")
    reply(pane, "A")
    pane.system_bar.findChild(QToolButton).click()
    dialog = pane.findChild(Dialog)
    editor = dialog.findChild(QPlainTextEdit)
    assert editor.toPlainText() == "Be <b>brief</b>"
    editor.setPlainText("Two\nlines")
    dialog.confirm.click()
    send(pane, "More")
    assert pane.session.questions[-1].settings.system == "Two\nlines"


@pytest.mark.parametrize("closes", [False, True])
def test_the_window_does_not_wait_for_a_long_reply_to_be_saved(qtbot, pane, history, closes):
    send(pane, "Q")
    text, chat = "Some words.\n\n" * 4000 + "Last", pane.chat_id
    with history.database.writing():  # Saving cannot end while this lock is held.
        reply(pane, text)
        assert pane.replies.running
    if closes:
        pane.close()
    qtbot.waitUntil(lambda: not pane.replies.running)
    saved = history.message(history.chat(chat).leaf)
    assert (saved.text, saved.ending, len(history.search("last"))) == (text, "stop", 1)


def test_a_refusal_goes_with_the_model_that_made_it(pane, endless_model):
    send(pane, "Too long")
    pane.session.failed.emit(PromptTooLong("It takes 9 tokens."))
    assert pane.composer.problem.isVisible()
    pane.session.choose_model(endless_model)
    assert not pane.composer.problem.isVisible() and pane.composer.box.text == "Too long"


def test_an_attachment_of_one_character_is_counted_in_the_singular(qtbot, pane, tmp_path):
    files = pane.composer.files
    pane.session.choose_model(None)
    (tmp_path / "one.txt").write_text("x")
    files.add([tmp_path / "one.txt"])
    qtbot.waitUntil(lambda: files.slots[0].attachment is not None)
    assert "1 character" in [label.text() for label in files.findChildren(QLabel)]


def test_every_refused_file_is_named_until_others_are_tried(qtbot, pane, tmp_path):
    files, card = pane.composer.files, pane.composer.problem.label
    (tmp_path / "empty.txt").touch()
    (tmp_path / "good.txt").write_text("Fine")
    (tmp_path / "bad.pdf").write_text("No PDF")
    files.add([tmp_path / name for name in ("empty.txt", "good.txt", "missing.txt", "bad.pdf")])
    qtbot.waitUntil(lambda: len(files.slots) == 1)
    assert all(name in card.text() for name in ("empty.txt", "missing.txt", "bad.pdf"))
    files.add([tmp_path / "later.txt"])
    qtbot.waitUntil(lambda: "later.txt" in card.text())
    assert "empty.txt" not in card.text()
