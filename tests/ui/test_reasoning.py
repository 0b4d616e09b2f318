"""A real model whose template opens its reasoning, unless that is switched off."""

import re

import pytest

from elbowroom.ui.style import theme
from tests.support import chat_driving, shapes
from tests.support.window import WAIT_MS, click, send, wait_for

TEMPLATE = (
    shapes.CHATML
    + "{% if add_generation_prompt and enable_thinking is not false %}<think>{% endif %}"
)


@pytest.fixture
def window(qtbot, start, tmp_path):
    window = start(shapes.tiny(tmp_path / "thinker.gguf", template=TEMPLATE))
    window.session.set_values({"max_tokens": 40, "seed": 1})
    wait_for(qtbot, window.workspace.pane.composer.think.isVisible)
    return window


def answer(qtbot, window):
    with qtbot.waitSignal(window.session.done, timeout=WAIT_MS):
        send(window, "Why?")
    chat_driving.shown(qtbot, window.workspace.pane)
    return window.workspace.pane.transcript.entries[-1].message


def test_reasoning_is_folded_with_its_time_and_stays_as_it_was_left(qtbot, window):
    pane, reply = window.workspace.pane, answer(qtbot, window)
    assert reply.reasoning and not reply.text
    folded = chat_driving.shown(qtbot, pane)
    assert re.search(r"Thought for [\d.]+ s", folded)
    chat_driving.click(pane, "action:REASONING")
    unfolded = chat_driving.shown(qtbot, pane)
    assert len(unfolded) > len(folded) + 10
    theme.current().set_mode("dark")
    assert chat_driving.shown(qtbot, pane) == unfolded
    chat_driving.click(pane, "action:REASONING")
    assert chat_driving.shown(qtbot, pane) == folded


def test_the_think_switch(qtbot, window, endless_model):
    think = window.workspace.pane.composer.think
    assert think.isChecked()
    click(think)
    reply = answer(qtbot, window)
    assert reply.text and not reply.reasoning
    click(think)
    assert answer(qtbot, window).reasoning
    window.session.choose_model(endless_model)
    wait_for(qtbot, lambda: window.session.info)
    assert not think.isVisible()
