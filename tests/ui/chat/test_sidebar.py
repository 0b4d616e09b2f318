import json
from dataclasses import replace
from datetime import date, datetime

import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog

from elbowroom.ui.chat.sidebar.chat_list import heading_for
from tests.support.chat_driving import press, shown
from tests.support.chats import exchange


def listed(qtbot, sidebar):
    sidebar.refresh()
    qtbot.waitUntil(lambda: not sidebar.busy)
    return [sidebar.chats.item(row).text() for row in range(sidebar.chats.count())]


def choose(sidebar, chat, label):
    next(item for item in sidebar.menu_for(chat).actions() if label in item.text()).trigger()


def test_headings(history):
    chat, today = exchange(history, "a", "Q", "A").chat, date(2026, 3, 31)
    moments = (datetime(2026, 3, day, 23).timestamp() for day in (31, 30, 25, 2))
    headings = [heading_for(replace(chat, updated=at), today) for at in moments]
    assert headings == ["Today", "Yesterday", "Past week", "Past month"]


def test_open_pin_and_rename(qtbot, pane, sidebar, history):
    old = exchange(history, "old", "Q", "A").chat
    exchange(history, "new", "Q", "A")
    choose(sidebar, old, "Pin")
    assert listed(qtbot, sidebar) == ["Pinned", "old", "Today", "new"]
    place = sidebar.chats.visualItemRect(sidebar.chats.item(1)).center()
    QTest.mouseClick(sidebar.chats.viewport(), Qt.MouseButton.LeftButton, pos=place)
    assert pane.chat_id == old.id and pane.composer.box.hasFocus()
    with qtbot.waitSignal(pane.opened), qtbot.assertNotEmitted(pane.chat_changed):
        pane.open_chat(old.id)
    for name in ("<b>R&D", "NEW"):
        choose(sidebar, old, "Rename")
        QTest.keyClicks(QApplication.focusWidget(), name)
        press(Qt.Key.Key_Return)
        qtbot.waitUntil(lambda: not sidebar.chats.is_renaming)
        assert listed(qtbot, sidebar)[1] == "<b>R&D"


def test_search_opens_the_message_even_on_another_branch(qtbot, pane, sidebar, history):
    found = exchange(history, "a", "Q", "Zèbra stripes")
    history.edit_reply(found.reply, "Other")
    exchange(history, "b", "Q", "A")
    sidebar.focus_search()
    QTest.keyClicks(sidebar.search, "zeb")
    assert listed(qtbot, sidebar) == ["a"]
    press(Qt.Key.Key_Return)
    assert "Zèbra stripes" in shown(qtbot, pane) and pane.transcript.chosen == found.reply_id


def test_delete_can_be_undone_until_the_window_closes(qtbot, pane, sidebar, history):
    chat = exchange(history, "a", "Q", "A").chat
    pane.open_chat(chat.id)
    listed(qtbot, sidebar)
    sidebar.chats.setFocus()
    press(Qt.Key.Key_Delete)
    assert (listed(qtbot, sidebar), pane.chat_id) == ([], None)
    sidebar.undo.click()
    assert (listed(qtbot, sidebar), pane.chat_id) == (["Today", "a"], chat.id)
    choose(sidebar, chat, "Delete")
    sidebar.close()
    assert history.tree(chat.id) == []


@pytest.mark.qt_log_ignore("This plugin does not support")
def test_export_writes_the_file(qtbot, sidebar, history, tmp_path):
    choose(sidebar, exchange(history, "../a/b", "Q", "A").chat, "JSON")
    dialog = sidebar.window().findChild(QFileDialog)
    assert dialog.selectedFiles()[0].endswith("/a b.json")
    (tmp_path / "link.json").symlink_to("out.json")
    dialog.fileSelected.emit(str(tmp_path / "link.json"))
    dialog.reject()
    qtbot.waitUntil(lambda: not sidebar.busy)
    assert json.loads((tmp_path / "out.json").read_text())["name"] == "../a/b"


def test_an_unreadable_history_is_reported_and_the_message_stays(qtbot, pane, sidebar, history):
    listed(qtbot, sidebar)
    history.close()
    history.database.path.write_text("Not a database. " * 99)
    assert listed(qtbot, sidebar) == [] and "damaged" in sidebar.remark.text()
    QTest.keyClicks(pane.composer.box, "Hi\r")
    assert pane.composer.box.text == "Hi" and "damaged" in pane.composer.problem.label.text()
