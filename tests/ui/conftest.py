import threading

import pytest
from PySide6.QtCore import QCoreApplication, QEvent
from PySide6.QtWidgets import QApplication

from elbowroom.ui import theme
from elbowroom.ui.background import shut_down
from elbowroom.ui.session import Session


@pytest.fixture(autouse=True)
def themed_and_tidy(qapp):
    """Qt warnings fail a test through pytest-qt; threads that outlive it fail it here."""
    theme.current().set_mode("light")
    before = set(threading.enumerate())
    yield
    for widget in QApplication.topLevelWidgets():
        shut_down(widget)
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    started = set(threading.enumerate()) - before
    for thread in started:
        thread.join(3)
    assert not [thread.name for thread in started if thread.is_alive()]


@pytest.fixture
def session(qtbot, home):
    session = Session()
    yield session
    session.close()
