from PySide6.QtGui import QAction
from PySide6.QtWidgets import QApplication

from elbowroom import __version__
from elbowroom.logs import start_logging
from elbowroom.ui.about import About
from elbowroom.ui.session_log import SessionLog
from elbowroom.ui.widgets.dialogs import Reader
from tests.support.window import click, send, wait_for


def choose(window, text):
    next(each for each in window.findChildren(QAction) if each.text() == text).trigger()


def test_about_names_the_engine_its_back_ends_and_the_licences(qtbot, start):
    window = start()
    choose(window, "&About Elbowroom")
    about = window.findChild(About)
    wait_for(qtbot, lambda: about.facts["Engine"].text() != "Asking…")
    click(about.copy_button)
    copied = QApplication.clipboard().text()
    for fact in (f"Version: {__version__}", "Engine: llama.cpp", "0.3.38", "Back ends: CPU"):
        assert fact in copied
    click(about.licences_button)
    assert "LGPL" in about.findChild(Reader).text.toPlainText()


def test_the_log_opens_with_a_chats_figures_and_none_of_its_text(qtbot, start, endless_model):
    start_logging()
    window = start(endless_model)
    SessionLog(window.session)
    window.session.set_values({"max_tokens": 3, "system": "secret", "context": 256})
    with qtbot.waitSignal(window.session.done, timeout=60_000):
        send(window, "secret")
    with qtbot.waitSignal(window.session.failed, timeout=60_000):
        send(window, "secret " * 100)
    choose(window, "Show the &log")
    document = window.findChild(Reader).text.document()
    log = document.toPlainText()
    wait_for(qtbot, document.firstBlock().layout().formats)
    assert document.firstBlock().layout().formats()[0].length == log.index("]") + 1
    assert all(fact in log for fact in ("Loading endless.gguf", "3 generated", "PromptTooLong"))
    assert "secret" not in log
