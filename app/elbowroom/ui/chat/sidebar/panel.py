"""New chat, search, and the saved chats: open, rename, pin, export, and delete with undo."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial
from itertools import groupby
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QCloseEvent, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QMenu, QWidget

from elbowroom.chat.history import UNDO_SECONDS, Chat, History, SearchHit
from elbowroom.errors import UserError
from elbowroom.storage import save_export
from elbowroom.ui.background import Background, timer
from elbowroom.ui.chat.pane import ChatPane
from elbowroom.ui.chat.sidebar.chat_list import ChatList, heading_for
from elbowroom.ui.style.icons import icon
from elbowroom.ui.widgets.controls import ElidedLabel, Label, button, column, frame, row
from elbowroom.ui.widgets.file_dialog import ask_where_to_save
from elbowroom.ui.widgets.text_box import LineEdit

_PAGE = 100


class Sidebar(QWidget):
    def __init__(self, pane: ChatPane, history: History) -> None:
        super().__init__()
        self._pane, self._history = pane, history
        self._most = _PAGE
        self._deleted: list[tuple[Chat, bool]] = []  # and whether it was open
        self._listing = Background(self, "latest")
        self._background = Background(self, "serial")
        self._undo_timer = timer(self, UNDO_SECONDS * 1000, self._erase)

        self.search = LineEdit(hint="Search chats")
        self.search.setClearButtonEnabled(True)
        self.search.setAccessibleName("Search chats")
        self.search.addAction(icon("magnifying-glass"), LineEdit.ActionPosition.LeadingPosition)
        self.chats = ChatList()
        self.remark = Label(role="caption", wrap=True)
        self.remark.setMargin(10)
        self.remark.hide()
        self._deleted_label = label = ElidedLabel()
        self.undo = button("Undo", self._undo, "quiet")
        undo_row = row(label, self.undo, spacing=2, margin=(10, 3, 3, 3), grow=label)
        self._undo_bar = frame("card", undo_row)
        self._undo_bar.hide()
        new = button("New chat", pane.new_chat, "choice", "plus")
        self.setLayout(column(new, self.search, self.remark, self.chats, self._undo_bar, margin=10))

        self.search.textChanged.connect(self.refresh)
        self.search.returnPressed.connect(self._open_first)
        self.chats.opened.connect(self._open)
        self.chats.renamed.connect(lambda chat, name: self._change(history.rename, chat.id, name))
        self.chats.deletion_requested.connect(self.delete)
        self.chats.menu_requested.connect(lambda chat, place: self.menu_for(chat).popup(place))
        self.chats.itemDelegate().closeEditor.connect(self.refresh)
        self.chats.verticalScrollBar().valueChanged.connect(self._scrolled)
        pane.history_changed.connect(self.refresh)
        pane.chat_changed.connect(lambda: self.chats.mark_open(pane.chat_id))
        self.chats.mark_open(pane.chat_id)
        QTimer.singleShot(0, self, self.refresh)
        # Once for what a crash left, and again when a deletion just before it has run its time.
        for delay in (2, UNDO_SECONDS + 1):
            QTimer.singleShot(delay * 1000, self, self._tidy)

    @property
    def busy(self) -> bool:
        return self._listing.busy or self._background.busy

    def focus_search(self) -> None:
        self.search.setFocus()
        self.search.selectAll()

    def refresh(self) -> None:
        work = partial(_rows, self._history, self.search.text().strip(), self._most)
        self._listing.start(work, self._listed, lambda error: self.remark.show_text(str(error)))

    def delete(self, chat: Chat) -> None:
        running, was_open = self._pane.replies.running, chat.id == self._pane.chat_id
        if running and running.chat.id == chat.id:
            self._pane.session.stop()
        if self._change(self._history.delete, chat.id):
            self._deleted.append((chat, was_open))
            self._offer_undo()

    def menu_for(self, chat: Chat) -> QMenu:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.addAction(icon("pencil-simple"), "Rename", partial(self._rename, chat))
        pin = partial(self._change, self._history.pin, chat.id, not chat.pinned)
        menu.addAction(icon("push-pin"), "Unpin" if chat.pinned else "Pin", lambda: pin())
        for name, suffix in (("Markdown", "md"), ("JSON", "json")):
            menu.addAction(
                icon("export"), f"Export as {name}…", partial(self._export, chat, suffix)
            )
        menu.addSeparator()
        menu.addAction(icon("trash", "danger"), "Delete", partial(self.delete, chat))
        return menu

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Undo):
            self._undo()
        elif event.key() == Qt.Key.Key_Down and self.search.hasFocus():
            self.chats.setFocus()
            self.chats.setCurrentRow(0 if self.chats.hit_at(0) else 1)
        elif event.key() == Qt.Key.Key_Escape:
            self.search.clear()
            self._pane.setFocus()
        else:
            super().keyPressEvent(event)

    def closeEvent(self, event: QCloseEvent) -> None:
        """Nothing can be undone any more."""
        if self._deleted:
            self._deleted.clear()
            self._undo_timer.stop()
            with suppress(UserError):
                self._history.tidy(undo_seconds=0)
        super().closeEvent(event)

    def _listed(self, rows: list[SearchHit | str]) -> None:
        if not self.chats.is_renaming:
            self.chats.show_rows(rows)
        nothing = "No chat matches." if self.search.text().strip() else "Your chats will be here."
        self.remark.show_text("" if rows else nothing)

    def _scrolled(self, value: int) -> None:
        near_end = value > self.chats.verticalScrollBar().maximum() - self.chats.height()
        if near_end and self.chats.count() >= self._most:
            self._most += _PAGE
            self.refresh()

    def _open(self, hit: SearchHit) -> None:
        self._pane.open_chat(hit.chat.id, hit.message)
        self._pane.setFocus()

    def _open_first(self) -> None:
        if hit := self.chats.hit_at(0):
            self._open(hit)

    def _rename(self, chat: Chat) -> None:
        if item := self.chats.item(self.chats.row_of(chat.id)):
            self.chats.editItem(item)

    def _export(self, chat: Chat, suffix: str) -> None:
        def save(path: Path) -> None:
            self._background.start(
                lambda _: _export(self._history, chat, suffix, path),
                lambda _: self._pane.session.notice.emit(f"Saved {path.name}"),
                self._pane.composer.show_problem,
            )

        ask_where_to_save(self, "Export the chat", save, chat.name, suffix)

    def _offer_undo(self) -> None:
        self._undo_bar.setVisible(bool(self._deleted))
        if self._deleted:
            self._deleted_label.setText(f"Deleted “{self._deleted[-1][0].name}”")
            self._undo_timer.start()

    def _undo(self) -> None:
        if self._deleted and self._change(self._history.restore, self._deleted[-1][0].id):
            chat, was_open = self._deleted.pop()
            self._offer_undo()
            if was_open:
                self._pane.open_chat(chat.id)

    def _erase(self) -> None:
        self._deleted.clear()
        self._offer_undo()
        # A timer may fire a little early.
        self._tidy(UNDO_SECONDS * 0.9)

    def _tidy(self, undo_seconds: float = UNDO_SECONDS) -> None:
        if not self._deleted:
            self._background.start(lambda _: self._history.tidy(undo_seconds))

    def _change(self, change: Callable[..., None], *arguments: object) -> bool:
        try:
            change(*arguments)
        except UserError as error:
            self._pane.session.report(error)
            return False
        self._pane.refresh()
        return True


def _rows(history: History, typed: str, most: int, _: object) -> list[SearchHit | str]:
    if typed:
        return [*history.search(typed)]
    rows: list[SearchHit | str] = []
    heading = partial(heading_for, today=date.today())
    for name, chats in groupby(history.chats(most, pinned_first=True), heading):
        rows += [name, *(SearchHit(chat, None, "") for chat in chats)]
    return rows


def _export(history: History, chat: Chat, suffix: str, path: Path) -> None:
    from elbowroom.chat.export import as_json, as_markdown

    text = (as_json if suffix == "json" else as_markdown)(history, history.chat(chat.id) or chat)
    save_export(path, text.encode(errors="replace"))
