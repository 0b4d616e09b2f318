from types import SimpleNamespace

from elbowroom.progress import Cancel, Progress
from elbowroom.ui.widgets import progress
from tests.support.window import send, wait_for


def test_the_time_left_follows_even_steps_that_are_slow(monkeypatch):
    measured = progress.Rate()
    for seconds, done, left in ((0, 0, ""), (20, 100, "3 min left"), (40, 700, "10 s left")):
        monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda now=seconds: now))
        measured.add(Progress("Reading", done, 1000))
        assert measured.time_left == left
    measured.add(Progress("Checking", 800, 1000))
    assert measured.time_left == ""


def test_a_long_wait_is_explained_where_the_reply_will_be(qtbot, start, endless_model):
    window = start(endless_model)
    session, transcript = window.session, window.workspace.pane.transcript
    session.set_values({"max_tokens": 2})
    # The reply cannot begin while the runtime's turn is held.
    with (
        qtbot.waitSignal(session.done, timeout=60_000),
        session.runtime.scheduler.exclusive(Cancel()),
    ):
        send(window, "Hello")
        session.progress.emit(Progress("Processing the prompt", 1, 4, "tokens"))
        assert "Reading" not in transcript.toPlainText()
        wait_for(qtbot, lambda: "Processing the prompt · 25%" in transcript.toPlainText())
    wait_for(qtbot, lambda: "•" not in transcript.toPlainText())
