"""Saved chats under their headings, drawn as plain text."""

from datetime import date, datetime

from PySide6.QtCore import QPoint, QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QContextMenuEvent, QFont, QKeyEvent, QMouseEvent, QPainter
from PySide6.QtWidgets import (
    QAbstractItemView,
    QListWidget,
    QListWidgetItem,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QWidget,
)

from elbowroom.chat.history import Chat, SearchHit
from elbowroom.ui.style import theme
from elbowroom.ui.style.icons import icon
from elbowroom.ui.widgets.controls import Index, tooltip

_MENU_BUTTON_WIDTH = 28


def heading_for(chat: Chat, today: date) -> str:
    day = datetime.fromtimestamp(chat.updated).date()
    age = (today - day).days
    if chat.pinned:
        return "Pinned"
    if age <= 1:
        return "Yesterday" if age == 1 else "Today"
    return "Past week" if age <= 7 else "Past month" if age <= 30 else f"{day:%B %Y}"


class ChatList(QListWidget):
    opened = Signal(object)  # SearchHit
    renamed = Signal(object, str)  # Chat
    deletion_requested = Signal(object)  # Chat
    menu_requested = Signal(object, QPoint)  # Chat

    def __init__(self) -> None:
        super().__init__()
        theme.set_role(self, "bare")
        self.setAccessibleName("Chats")
        self.rows: list[SearchHit | str] = []  # a text is a heading
        self.open_chat: int | None = None
        self.setItemDelegate(_Row(self))
        self.setMouseTracking(True)
        self.viewport().setAttribute(Qt.WidgetAttribute.WA_Hover)
        self.setEditTriggers(QAbstractItemView.EditTrigger.EditKeyPressed)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)

    @property
    def is_renaming(self) -> bool:
        return self.state() == QAbstractItemView.State.EditingState

    def hit_at(self, row: int) -> SearchHit | None:
        found = self.rows[row] if 0 <= row < len(self.rows) else None
        return found if isinstance(found, SearchHit) else None

    def row_of(self, chat: int | None) -> int:
        hits = enumerate(self.rows)
        return next(
            (n for n, hit in hits if isinstance(hit, SearchHit) and hit.chat.id == chat), -1
        )

    def show_rows(self, rows: list[SearchHit | str]) -> None:
        if rows == self.rows:
            return
        current, scrolled = self.hit_at(self.currentRow()), self.verticalScrollBar().value()
        self.clear()
        self.rows = rows
        for row in rows:
            item = QListWidgetItem(row if isinstance(row, str) else row.chat.name, self)
            if isinstance(row, str):
                item.setFlags(Qt.ItemFlag.NoItemFlags)
            else:
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
                item.setToolTip(tooltip(row.chat.name))
        self.setCurrentRow(self.row_of(current.chat.id if current else self.open_chat))
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scrolled)

    def mark_open(self, chat: int | None) -> None:
        self.open_chat = chat
        self.setCurrentRow(self.row_of(chat))
        self.viewport().update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        point = event.position().toPoint()
        hit = self.hit_at(self.indexAt(point).row())
        if hit and event.button() == Qt.MouseButton.LeftButton:
            if point.x() > self.viewport().width() - _MENU_BUTTON_WIDTH:
                self.menu_requested.emit(hit.chat, event.globalPosition().toPoint())
            else:
                self.opened.emit(hit)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        by_key = event.reason() == QContextMenuEvent.Reason.Keyboard
        if hit := self.hit_at(self.currentRow() if by_key else self.indexAt(event.pos()).row()):
            self.menu_requested.emit(hit.chat, event.globalPos())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        hit = None if self.is_renaming else self.hit_at(self.currentRow())
        if hit and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.opened.emit(hit)
        elif hit and event.key() in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):
            self.deletion_requested.emit(hit.chat)
        elif hit and event.key() == Qt.Key.Key_Space:
            corner = self.visualRect(self.currentIndex()).bottomLeft()
            self.menu_requested.emit(hit.chat, self.viewport().mapToGlobal(corner))
        else:
            super().keyPressEvent(event)


class _Row(QStyledItemDelegate):
    def __init__(self, view: ChatList) -> None:
        super().__init__(view)
        self._view = view
        self._dots = icon("dots-three-bold")

    def sizeHint(self, _: QStyleOptionViewItem, index: Index) -> QSize:
        hit, line = self._view.hit_at(index.row()), self._view.fontMetrics().height()
        return QSize(1, line * (2 if hit and hit.excerpt else 1) + 15)

    def setModelData(self, editor: QWidget, _: object, index: Index) -> None:
        if hit := self._view.hit_at(index.row()):
            self._view.renamed.emit(hit.chat, editor.property("text"))

    def updateEditorGeometry(self, editor: QWidget, option: QStyleOptionViewItem, _: Index) -> None:
        editor.setGeometry(option.rect)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        colours, hit, rect = theme.colours(), self._view.hit_at(index.row()), option.rect
        line = option.fontMetrics.height()
        text = QRect(rect.left() + 10, rect.top() + 7, rect.width() - 18, line)
        painter.save()
        if not hit:
            _write(painter, text.translated(0, 5), index.data(), colours.muted, small=True)
            painter.restore()
            return
        hovered = bool(option.state & QStyle.StateFlag.State_MouseOver)
        focused = bool(option.state & QStyle.StateFlag.State_HasFocus)
        is_open = hit.chat.id == self._view.open_chat
        if is_open or hovered or focused:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QColor(colours.accent) if focused else QColor(0, 0, 0, 0))
            painter.setBrush(QColor(colours.accent_soft if is_open else colours.hover))
            painter.drawRoundedRect(rect.toRectF().adjusted(0.5, 1.5, -0.5, -0.5), 7, 7)
        if hovered or focused:
            text.setRight(rect.right() - _MENU_BUTTON_WIDTH)
            self._dots.paint(painter, QRect(text.right() + 5, rect.center().y() - 8, 18, 18))
        _write(painter, text, hit.chat.name, colours.text, small=False)
        _write(painter, text.translated(0, line + 1), hit.excerpt, colours.muted, small=True)
        painter.restore()


def _write(painter: QPainter, rect: QRect, text: str, colour: str, small: bool) -> None:
    if small:
        font = QFont(painter.font())
        font.setPointSizeF(font.pointSizeF() * 0.88)
        painter.setFont(font)
    painter.setPen(QColor(colour))
    shown = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, rect.width())
    painter.drawText(rect, Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter, shown)
