"""Reading ahead, tuning and drafted tokens, in the real window."""

import pytest
from PySide6.QtWidgets import QLabel

from elbowroom.chat.events import Generated
from elbowroom.chat.messages import TextPart
from elbowroom.ui.session import State
from tests.support import engines
from tests.support.asking import pace_by_batch_size
from tests.support.window import WAIT_MS, click, send, wait_for


def loaded_window(qtbot, start, model):
    window = start(model)
    window.session.set_values({"max_tokens": 4, "temperature": 0})
    window.session.load()
    wait_for(qtbot, lambda: window.session.state is State.READY)
    return window


def test_an_attachment_and_the_unsent_message_are_prefilled_before_send(
    qtbot, start, tiny_model, tmp_path
):
    window = loaded_window(qtbot, start, tiny_model)
    pane = window.workspace.pane
    (file := tmp_path / "notes.txt").write_text("A line of notes.\n" * 50)
    pane.composer.files.add([file])
    wait_for(qtbot, lambda: pane.composer.unsent.attachments)
    pane.composer.box.setPlainText("What do these notes say")
    qtbot.wait(700)
    wait_for(qtbot, lambda: not pane.prefill.background.busy)
    with qtbot.waitSignal(window.session.done, timeout=WAIT_MS) as signal:
        pane.composer.submitted.emit()
    (done,) = signal.args
    assert done.prompt_tokens > 900
    assert done.prompt_tokens - done.cached_tokens < 20


@pytest.mark.parametrize(
    ("seconds", "notice", "batch_size"),
    [
        (0.6, "Tuned: 40% less waiting", 64),
        (2, "The settings in use are already the fastest.", 256),
    ],
)
def test_the_tune_button(qtbot, start, tiny_model, monkeypatch, seconds, notice, batch_size):
    pace_by_batch_size(monkeypatch, {64: seconds, 128: 3, 256: 1, 512: 3})
    window = loaded_window(qtbot, start, tiny_model)
    window.inspector.show_settings()
    with qtbot.waitSignal(window.session.notice, timeout=WAIT_MS) as signal:
        click(window.inspector.form.tune)
        assert window.session.state is State.LOADING
    assert signal.args[0].startswith(notice)
    wait_for(qtbot, lambda: window.session.state is State.PLANNED)
    with qtbot.waitSignal(window.session.done, timeout=WAIT_MS):
        send(window, "a")
    assert window.session.loaded.config.batch_size == batch_size


def test_kernels_that_cannot_be_used_are_noted_in_the_fit_panel(
    qtbot, start, tiny_model, tmp_path, monkeypatch
):
    engines.with_idle_kernel("matmul", tmp_path, monkeypatch)
    window = loaded_window(qtbot, start, tiny_model)
    wait_for(
        qtbot,
        lambda: any("failed their self-check" in x.text() for x in window.findChildren(QLabel)),
    )


def test_the_graph_tells_of_tokens_that_arrived_together(qtbot, start, tiny_model):
    window = loaded_window(qtbot, start, tiny_model)
    window.session.text.emit(
        Generated((TextPart("abcde"),), (0.1, *[0.005] * 4), 5, (1, 4, 4, 4, 4))
    )
    monitor = window.inspector.monitor
    wait_for(qtbot, lambda: monitor.latency_graph and monitor.latency_graph.describe(3))
    assert monitor.latency_graph.describe(3).endswith(
        "one of 4 that arrived together after 20.0 ms"
    )
