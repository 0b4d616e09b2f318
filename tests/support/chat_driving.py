"""What a user does in the chat pane, and what they see."""

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from elbowroom.chat.events import Done
from tests.support.chats import piece


def press(key, modifier=Qt.KeyboardModifier.NoModifier):
    QTest.keyClick(QApplication.focusWidget(), key, modifier)


def send(pane, text):
    pane.composer.box.set_text(text)
    QTest.keyClick(pane.composer.box, Qt.Key.Key_Return)


def reply(pane, text, reasoning=""):
    pane.session.accept()
    pane.session.text.emit(piece(text, reasoning))
    pane.session.done.emit(Done("stop", 90, 0, 10, 0.08, 41.0, 4.0 if reasoning else 0))


def shown(qtbot, pane):
    qtbot.waitUntil(lambda: not pane.transcript.busy, timeout=20_000)
    text = pane.transcript.document().toRawText()
    return text.replace("\u2029", "\n").replace("\xa0", " ").replace("\u2060", "")


def links(pane):
    """Each link's target and position."""
    block, found = pane.transcript.document().begin(), []
    while block.isValid():
        parts = [part for part in block.textFormats() if part.format.isAnchor()]
        found += [(part.format.anchorHref(), block.position() + part.start) for part in parts]
        block = block.next()
    return found


def click(pane, target, which=-1):
    view = pane.transcript
    cursor = QTextCursor(view.document())
    cursor.setPosition([position for href, position in links(pane) if href == target][which])
    point = view.cursorRect(cursor).center() + QPoint(3, 0)
    QTest.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=point)
