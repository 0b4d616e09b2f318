import pytest
from PySide6.QtWidgets import QWidget

from elbowroom.chat.history import History
from elbowroom.ui.background import shut_down
from elbowroom.ui.chat.pane import ChatPane
from elbowroom.ui.chat.sidebar.panel import Sidebar
from elbowroom.ui.widgets.controls import row
from tests.support.replay import Replay
from tests.support.window import discard


@pytest.fixture
def history(home):
    with History() as history:
        yield history


@pytest.fixture
def open_pane(qtbot, history):
    windows = []

    def open_with(session):
        window = QWidget()
        windows.append(window)
        content, pane = QWidget(window), ChatPane(session, history)
        sidebar = Sidebar(pane, history)
        sidebar.setFixedWidth(230)
        content.setLayout(row(sidebar, pane))
        content.setFixedSize(1000, 700)
        with qtbot.waitActive(window):
            window.show()
            window.activateWindow()
        pane.setFocus()
        return pane

    yield open_with
    for window in windows:
        window.findChild(ChatPane).close()
        shut_down(window)
        window.deleteLater()


@pytest.fixture
def pane(open_pane):
    session = Replay()
    yield open_pane(session)
    discard(session)


@pytest.fixture
def sidebar(pane):
    return pane.window().findChild(Sidebar)
