"""The header's model chooser."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QPoint, QRect, QSize, Qt, Signal
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QPushButton, QSizePolicy

from elbowroom.models.scan import is_ollama_blob, title_of
from elbowroom.ui.icons import icon
from elbowroom.ui.library.dialogs import ask_for_model
from elbowroom.ui.library.model_rows import SearchField, model_row, narrowed
from elbowroom.ui.library.rows import RowList
from elbowroom.ui.library.shelf import shelf_of
from elbowroom.ui.session import Session
from elbowroom.ui.theme import set_role
from elbowroom.ui.widgets import button, column, row, rule, tooltip

_WIDEST = 340
_POPUP_WIDTH = 480
_POPUP_ROWS = 7
_INSET, _CARET = 12, 12


class ModelPicker(QPushButton):
    browse_requested = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._shelf = session, shelf_of(session)
        self.title = ""
        self.popup: ModelPopup | None = None
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Fixed)
        self.clicked.connect(self.open_list)
        session.model_changed.connect(self._show_model)
        self._shelf.listed.connect(self._show_model)
        self._show_model()

    def open_list(self) -> None:
        self.popup = self.popup or ModelPopup(self, self._session)
        self.popup.drop_down()

    def open_file(self) -> None:
        ask_for_model(self, self._session)

    def sizeHint(self) -> QSize:
        width = self.fontMetrics().horizontalAdvance(self.title) + 3 * _INSET + _CARET
        return QSize(min(width, _WIDEST), super().sizeHint().height())

    def minimumSizeHint(self) -> QSize:
        return QSize(110, self.sizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        """Paints the title itself, since a button neither shortens its text nor leaves & alone."""
        super().paintEvent(event)
        area = self.rect().adjusted(_INSET, 0, -_INSET - _CARET - 6, 0)
        text = self.fontMetrics().elidedText(self.title, Qt.TextElideMode.ElideMiddle, area.width())
        with QPainter(self) as painter:
            painter.setPen(self.palette().color(self.foregroundRole()))
            painter.drawText(area, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine, text)
            icon("caret-down").paint(painter, QRect(area.right() + 8, 0, _CARET, self.height()))

    def _show_model(self) -> None:
        path, info = self._session.model, self._session.info
        if path is None:
            self.title = "Choose a model"
        elif is_ollama_blob(path):
            titles = (model.title for model in self._shelf.models if model.path == path)
            self.title = next(titles, info.name if info else "Ollama model")
            if info and not self._shelf.listing:
                self._shelf.refresh()
        else:
            self.title = title_of(path)
        self.setAccessibleName(f"Model: {self.title}" if path else self.title)
        self.setToolTip(tooltip(str(path or "")))
        self.updateGeometry()
        self.update()


class ModelPopup(QFrame):
    def __init__(self, picker: ModelPicker, session: Session) -> None:
        super().__init__(picker, Qt.WindowType.Popup)
        self.setAttribute(Qt.WidgetAttribute.WA_NoMouseReplay)
        self._picker, self._session, self._shelf = picker, session, shelf_of(session)
        set_role(self, "card")
        self.rows = RowList("Models", partial(model_row, self._shelf, session, brief=True))
        self.search = SearchField("Search your models", self.rows)
        actions = row(
            self._action("Open a GGUF file…", "folder-open", picker.open_file),
            None,
            self._action("Get models", "download-simple", picker.browse_requested.emit),
        )
        self.setLayout(column(self.search, self.rows, rule(), actions, spacing=6, margin=8))
        self.search.textChanged.connect(self._list)
        self.search.returnPressed.connect(self._choose)
        self.rows.entered_row.connect(self._choose)
        self.rows.clicked.connect(self._choose)
        self._shelf.listed.connect(self._list)
        self._shelf.learned.connect(self.rows.redraw)

    def drop_down(self) -> None:
        self.search.clear()
        self.rows.show_items([])
        self._list()
        corner = self._picker.mapToGlobal(QPoint(0, self._picker.height() + 4))
        rightmost = self._picker.screen().availableGeometry().right() - _POPUP_WIDTH
        self.move(min(corner.x(), rightmost), corner.y())
        self.show()
        self.search.setFocus()
        self._shelf.refresh()

    def _action(self, text: str, icon_name: str, act: Callable[[], object]) -> QPushButton:
        def close_and_act() -> None:
            self.hide()
            act()

        made = button(text, close_and_act, "row", icon_name)
        made.setAutoDefault(True)
        return made

    def _list(self) -> None:
        shelf, typed = self._shelf, self.search.text()
        in_use = next((m for m in shelf.models if m.path == self._session.model), None)
        self.rows.placeholder = (
            "No model matches." if shelf.models else "No models yet." if shelf.listing else ""
        )
        self.rows.show_items(narrowed(shelf, shelf.models, typed), self.rows.current or in_use)
        self.rows.setFixedHeight(self.rows.row_height * min(max(len(shelf.models), 1), _POPUP_ROWS))
        self.setFixedSize(_POPUP_WIDTH, self.sizeHint().height())

    def _choose(self) -> None:
        if model := self.rows.current:
            self.hide()
            self._session.choose_model(model.path)
