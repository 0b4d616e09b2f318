"""The context meter, against the prompts that a real model is then given."""

import pytest

from elbowroom.ui.chat.markdown.blocks import Action
from tests.support.chat_driving import send
from tests.support.chats import exchange
from tests.support.window import wait_for

LONG = "The quick brown fox jumps over the lazy dog. " * 30
MARKERS = 12  # the tokens that end a reply, wrap a one-word message and open the next reply


@pytest.fixture
def pane(qtbot, open_pane, session, chat_model):
    session.set_values({"context": 2048, "max_tokens": 3, "temperature": 0})
    session.choose_model(chat_model)
    wait_for(qtbot, lambda: session.plan)
    return open_pane(session)


def ask(qtbot, pane, text):
    with qtbot.waitSignal(pane.session.done, timeout=120_000) as done:
        send(pane, text)
    return done.args[0].prompt_tokens


def last_message(pane, history):
    return history.message(history.chat(pane.chat_id).leaf)


@pytest.mark.parametrize("change", ["edited reply", "system prompt", "another model", "new chat"])
def test_the_meter_agrees_with_the_next_prompt(qtbot, pane, history, change):
    if change == "another model":
        pane.open_chat(exchange(history, "old", "Q", LONG).chat.id)
    elif change == "new chat":
        pane.session.set_values({"system": LONG})
    else:
        ask(qtbot, pane, "Hello")
        if change == "system prompt":
            pane.system_bar.changed.emit(LONG)
        else:
            pane.transcript.requested.emit(Action.EDIT, last_message(pane, history))
            send(pane, LONG)
    qtbot.waitUntil(lambda: pane.composer.meter.used > 300, timeout=20_000)
    shown = pane.composer.meter.used
    assert 0 <= ask(qtbot, pane, "More") - shown <= MARKERS


def test_a_message_that_is_being_edited_counts_once(qtbot, pane, history):
    prompt = ask(qtbot, pane, LONG)
    whole, meter = pane.composer.meter.used, pane.composer.meter
    pane.transcript.requested.emit(Action.EDIT, history.message(last_message(pane, history).parent))
    qtbot.waitUntil(lambda: 300 <= meter.used <= prompt, timeout=20_000)
    pane.composer.cancel_edit()
    assert meter.used == whole


def test_a_system_prompt_that_was_changed_in_an_earlier_run_counts(qtbot, pane, history, open_pane):
    ask(qtbot, pane, "Hello")
    history.set_system(pane.chat_id, LONG)
    again = open_pane(pane.session)
    again.open_chat(pane.chat_id)
    qtbot.waitUntil(lambda: again.composer.meter.used > 300, timeout=20_000)
