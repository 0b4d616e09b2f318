"""The middle of the window: a header, any failure, and the chat, the welcome or the library."""

from typing import TYPE_CHECKING

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QFrame, QSizePolicy, QStackedWidget, QWidget

from elbowroom.chat.history import History
from elbowroom.ui.chat.pane import ChatPane
from elbowroom.ui.failure_card import FailureCard
from elbowroom.ui.library.picker import ModelPicker
from elbowroom.ui.presets.picker import PresetPicker
from elbowroom.ui.session import Session
from elbowroom.ui.status import ModelStatus
from elbowroom.ui.style.theme import set_role
from elbowroom.ui.widgets.controls import column, icon_button, row, rule
from elbowroom.ui.widgets.notices import Notices

if TYPE_CHECKING:
    from elbowroom.ui.library.page import LibraryPage
    from elbowroom.ui.library.welcome import Welcome


class Workspace(QFrame):
    turned = Signal()  # to `page`

    def __init__(self, session: Session, history: History) -> None:
        super().__init__()
        set_role(self, "page")
        self._session = session
        self.sidebar_button = icon_button("chats", "Show or hide the chats")
        self.models = ModelPicker(session)
        self.presets = PresetPicker(session)
        self.status = ModelStatus(session)
        self.inspector_button = icon_button("gauge", "Show or hide the fit and the graphs")
        self.failure = FailureCard(session)
        self.pane = ChatPane(session, history)
        self.welcome: Welcome | None = None
        self.library: LibraryPage | None = None
        self._pages = pages = QStackedWidget()
        self._pages.addWidget(self.pane)
        header = row(
            self.sidebar_button,
            self.models,
            self.presets,
            None,
            self.status,
            self.inspector_button,
            margin=8,
        )
        self.setLayout(column(header, rule(), self.failure, pages, spacing=0, grow=pages))
        self.notices = Notices(self)
        session.notice.connect(self.notices.post)
        session.model_changed.connect(self._leave_welcome)
        self.pane.opened.connect(self._follow_chat)
        self.models.browse_requested.connect(self._browse)

    @property
    def page(self) -> QWidget | None:
        return self._pages.currentWidget()

    def show_chat(self) -> None:
        """Without a model or an old chat to read, that is the welcome page."""
        if self._session.model or self.pane.chat_id is not None:
            self._turn_to(self.pane)
            return
        if not self.welcome:
            from elbowroom.ui.library.welcome import Welcome

            self.welcome = Welcome(self._session)
            self.welcome.browse_requested.connect(self._browse)
        self._turn_to(self.welcome)

    def show_library(self) -> "LibraryPage":
        if not self.library:
            from elbowroom.ui.library.page import LibraryPage

            self.library = LibraryPage(self._session)
            self.library.model_chosen.connect(self.show_chat)
        self._turn_to(self.library)
        return self.library

    def toggle_library(self) -> None:
        if self.page is self.library:
            self.show_chat()
        else:
            self.show_library()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape and self.page is self.library:
            self.show_chat()
        else:
            super().keyPressEvent(event)

    def _browse(self) -> None:
        self.show_library().show_hub()

    def _leave_welcome(self) -> None:
        if self.page is self.welcome:
            self.show_chat()

    def _follow_chat(self) -> None:
        if self.page is not self.pane or not self._session.model:
            self.show_chat()

    def _turn_to(self, page: QWidget) -> None:
        if self._pages.indexOf(page) < 0:
            self._pages.addWidget(page)
        self._pages.setCurrentWidget(page)
        # A page that is out of sight must not claim room.
        for each in filter(None, (self.pane, self.welcome, self.library)):
            policy = QSizePolicy.Policy.Preferred if each is page else QSizePolicy.Policy.Ignored
            each.setSizePolicy(policy, policy)
        self.setFocusProxy(page)
        page.setFocus()
        self.turned.emit()
