"""Quitting when what is shown cannot be saved."""

from contextlib import contextmanager

import pytest

from elbowroom.chat.events import Done, Prompted
from elbowroom.chat.history import History
from elbowroom.ui.widgets.dialogs import Dialog
from tests.support.chats import piece, texts
from tests.support.window import click, send

resource = pytest.importorskip("resource")


@contextmanager
def full_disk():
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def questions(window):
    return [dialog for dialog in window.findChildren(Dialog) if dialog.isVisible()]


@pytest.mark.parametrize("has_ended", [False, True])
def test_quitting_on_a_full_disk_asks_and_saves_once_there_is_room(
    start, endless_model, monkeypatch, has_ended
):
    window = start(endless_model)
    session = window.session
    monkeypatch.setattr(session, "ask", lambda *_: None)  # The reply is played below.
    send(window, "Q")
    with full_disk():
        session.prompted.emit(Prompted(9, 0, ()))
        session.text.emit(piece("Shown"))
        if has_ended:
            session.done.emit(Done("stop"))
        window.workspace.pane.composer.box.set_text("Typed")
        closed = [window.close() for _ in range(3)]
    assert not any(closed)
    (request,) = questions(window)
    assert "the latest reply and your unsent messages" in request.text.text()
    request.reject()
    assert window.isVisible() and window.close()
    with History() as history:
        assert texts(history, "Q") == ["Q", "Shown"]
    assert start().workspace.pane.composer.box.text == "Typed"


def test_a_system_prompt_is_asked_about_and_the_user_may_quit_anyway(start, endless_model):
    window = start(endless_model)
    window.session.set_values({"system": "Long in the writing"})
    with full_disk():
        window.close()
        (request,) = questions(window)
        text = request.text.text()
        click(request.confirm)
    assert "settings" in text and not window.isVisible()


def test_with_nothing_to_lose_nothing_is_asked(start, endless_model):
    window = start(endless_model)
    with full_disk():
        closed = window.close()
    assert closed
