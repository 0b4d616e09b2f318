"""Text that is too long for a box, wherever it can reach one."""

import json

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QPlainTextEdit, QToolButton, QToolTip

from elbowroom.chat.history import History
from elbowroom.paths import data_folder
from elbowroom.settings import ChatSettings
from elbowroom.ui.chat.markdown.blocks import Action
from elbowroom.ui.widgets.dialogs import Dialog, NameDialog
from tests.support.chats import exchange
from tests.support.other_apps import put

LINE = "word " * 50_000
LINES = "  an indented line \n" * 15_000


@pytest.fixture
def window(start, endless_model):
    yield start(endless_model)
    QApplication.clipboard().clear()


def paste(box, text):
    QApplication.clipboard().setText(text)
    QTest.keySequence(box, QKeySequence.StandardKey.Paste)


def drop(pane, text):
    data = QMimeData()
    data.setText(text)
    how = Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    QApplication.sendEvent(pane, QDragEnterEvent(QPointF(9, 9), *how))
    QApplication.sendEvent(pane, QDropEvent(QPointF(9, 9), *how))


def attached(composer):
    return [(file.name, len(file.text)) for file in composer.unsent.attachments]


def named(parent, kind, name):
    return next(each for each in parent.findChildren(kind) if each.accessibleName() == name)


def test_a_long_paste_or_drop_is_attached_and_can_be_copied_back(window):
    pane = window.workspace.pane
    composer = pane.composer
    paste(composer.box, "Sum up:")
    paste(composer.box, LINE)
    drop(pane, LINES.replace("\n", "\r\n"))
    assert attached(composer) == [("Pasted text", len(LINE)), ("Pasted text 2", len(LINES))]
    assert composer.box.text == "Sum up:"
    named(composer, QToolButton, "Copy Pasted text 2").click()
    assert QApplication.clipboard().text() == LINES


def test_a_paste_that_was_cut_to_fit_is_still_copied_whole(qtbot, window):
    composer = window.workspace.pane.composer
    paste(composer.box, LINE)
    QApplication.clipboard().clear()
    composer.files.shorten(100)
    qtbot.waitUntil(lambda: attached(composer)[0][1] < 100, timeout=60_000)
    named(composer, QToolButton, f"Copy {attached(composer)[0][0]}").click()
    assert QApplication.clipboard().text() == LINE


def test_short_pastes_cannot_add_up_to_a_line_that_is_too_long(window):
    composer = window.workspace.pane.composer
    for _ in range(3):
        paste(composer.box, "x" * 15_000)
    assert (len(composer.box.text), attached(composer)) == (30_000, [("Pasted text", 15_000)])
    composer.box.selectAll()
    paste(composer.box, "y" * 15_000)
    assert composer.box.text == "y" * 15_000


def test_a_paste_over_the_limit_for_files_is_refused(window):
    composer = window.workspace.pane.composer
    paste(composer.box, "été\n" * 800_000)
    assert composer.unsent.is_empty and "The limit is 4" in composer.problem.label.text()


def test_a_huge_stored_unsent_message_opens_whole_as_an_attachment(start):
    text = "a line\n" * 1_000_000
    draft = {"chat": None, "text": text, "files": [], "editing": None, "set_aside": None}
    put(data_folder() / "drafts.json", json.dumps({"version": 1, "drafts": [draft]}).encode())
    for _ in range(2):
        window = start()
        assert attached(window.workspace.pane.composer) == [("Pasted text", len(text))]
        window.close()


def test_editing_a_long_message_or_reply_loses_nothing(window):
    pane = window.workspace.pane
    composer = pane.composer
    with History() as history:
        old = exchange(history, "old", LINE, "Short")
        long_reply = history.edit_reply(old.reply, LINE)
    pane.transcript.requested.emit(Action.EDIT, old.asked)
    assert (len(composer.box.text), attached(composer)) == (0, [("Pasted text", len(LINE))])
    pane.transcript.requested.emit(Action.EDIT, old.reply)
    paste(composer.box, LINE)
    assert (composer.box.text, attached(composer)) == ("Short", [])
    assert "Not pasted" in composer.problem.label.text()
    pane.transcript.requested.emit(Action.EDIT, long_reply)
    assert composer.box.document().isEmpty() and composer.unsent.text == LINE


def test_the_settings_refuse_a_long_paste_and_keep_a_long_value(qtbot, window):
    session = window.session
    window.inspector.show_settings(ChatSettings)
    field = named(window, QPlainTextEdit, "System prompt")
    with qtbot.waitSignal(session.notice, timeout=1000) as notice:
        paste(field, LINES)
    assert "200,000" in notice.args[0] and session.values["system"] == ""
    session.set_values({"system": LINE})
    QTest.keyClicks(field, "stray")
    QTest.keySequence(field, QKeySequence.StandardKey.Copy)
    assert field.document().isEmpty() and "250,000 characters" in field.placeholderText()
    assert session.values["system"] == QApplication.clipboard().text() == LINE
    QTest.keyClick(field, Qt.Key.Key_Delete)
    assert session.values["system"] == ""
    QTest.keyClicks(field, "New")
    assert session.values["system"] == "New"


def test_a_chats_system_prompt_refuses_a_long_paste(window):
    bar = window.workspace.pane.system_bar
    bar.findChild(QToolButton).click()
    dialog = bar.findChild(Dialog)
    paste(editor := dialog.findChild(QPlainTextEdit), LINE)
    assert editor.document().isEmpty() and "Not pasted" in dialog.error.text()
    dialog.reject()


@pytest.mark.parametrize("text", [LINE, "😀" * 20_000], ids=["words", "emoji"])
def test_a_single_line_field_refuses_a_paste_that_it_would_cut(window, text):
    naming = NameDialog(window, "Rename", "", "Rename", "", print)
    for field in (window.sidebar.search, naming.field):
        field.setText("12")
        field.selectAll()
        paste(field, text)
        assert field.text() == "12", field.accessibleName()
    assert "up to 16,000 characters" in QToolTip.text()
