"""Drafts, saved states and reading ahead: less work, and the same replies."""

import json
import os
import threading

import pytest

from elbowroom.chat.events import Generated
from elbowroom.chat.history import History, Recorder
from elbowroom.chat.prompt_cache_files import states_folder
from elbowroom.chat.request import GenerationRequest, Turn
from elbowroom.progress import Cancel
from elbowroom.settings import ChatSettings, LoadSettings
from tests.benchmarks.prompts import SHORT
from tests.support import shapes
from tests.support.asking import ask, wait_for

REWRITE = SHORT["Rewriting code"][0]
LONG = "abcdefghij" * 120


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_drafts_change_no_token_of_a_rewrite(runner, chat_model, home, temperature):
    values = {"temperature": temperature, "seed": 4, "max_tokens": 80}
    turns = (REWRITE, "```python\nclass Stock:\n    def __init__")
    ask(runner, chat_model, *turns, max_tokens=80)
    (measured,) = home.glob("cache/batch-costs/*")
    assert json.loads(measured.read_text())["1"] == 1
    # A seed gives the same batches, and so the same rounding, in every run of this test.
    drafted = ask(runner, chat_model, *turns, **values)
    plain = ask(runner, chat_model, *turns, **values, drafts=False)
    assert drafted.text == plain.text
    assert (drafted.done.reply_tokens, plain.done.drafted_tokens) == (80, 0)
    # How far a sampled reply strays from its original depends on each processor's rounding.
    assert drafted.done.drafted_tokens > (10 if temperature else 40)
    together = [
        n for event in drafted.events if isinstance(event, Generated) for n in event.together
    ]
    assert sum(1 - 1 / count for count in together) == pytest.approx(drafted.done.drafted_tokens)


@pytest.mark.parametrize("kind", shapes.TINY)
def test_drafts_only_where_the_state_can_be_taken_back(runner, tmp_path, kind):
    model = shapes.tiny(tmp_path / "m.gguf", kind)
    values = {"max_tokens": 300, "context": 400, "frequency_penalty": -2}  # which makes it repeat
    drafted, plain = (
        ask(runner, model, "a", **values),
        ask(runner, model, "a", **values, drafts=False),
    )
    assert drafted.text == plain.text
    assert (drafted.done.drafted_tokens > 0) == (kind in ("attention", "window"))


def test_a_stop_string_inside_a_draft(runner, chat_model):
    answer = ask(
        runner, chat_model, REWRITE, "```python\nclass Stock:", stop=("must be",), max_tokens=99
    )
    assert answer.text.endswith('ValueError("count ')


def say(runner, model, text, name="chat", **values):
    settings = ChatSettings(temperature=0, max_tokens=8)
    with History() as history, Recorder.send(history, name, text, "m", settings) as recorder:
        done = runner.reply(
            model, LoadSettings(**values), recorder.request, recorder.feed, Cancel()
        )
        recorder.finish(done)
    return done, recorder.reply.text


def states():
    return list(states_folder().glob("*.state"))


def test_a_restored_state_goes_on_as_the_saved_one_would(runner, chat_model):
    story = "The keeper lit the lamp. " * 30
    replies = []
    for name, restart in (("kept", False), ("restored", True)):
        runner.unload()
        first, _ = say(runner, chat_model, story, name)
        if restart:
            runner.unload()
        replies.append(say(runner, chat_model, "Who lit it?", name))
    (kept, kept_text), (restored, restored_text) = replies
    assert restored.cached_tokens == kept.cached_tokens > first.prompt_tokens
    assert restored_text == kept_text


@pytest.mark.parametrize("kind", shapes.TINY)
def test_a_state_serves_a_prompt_that_words_the_last_reply_differently(runner, tmp_path, kind):
    model = shapes.tiny(tmp_path / "m.gguf", kind)
    first, _ = say(runner, model, LONG)
    runner.unload()
    with History() as history:
        chat = history.named("chat").id
    turns = (Turn("user", LONG), Turn("assistant", "Other words"), Turn("user", "b"))
    request = GenerationRequest(turns, ChatSettings(max_tokens=1), chat)
    done = runner.reply(model, LoadSettings(), request, lambda _: None, Cancel())
    assert done.cached_tokens >= first.prompt_tokens - 16


@pytest.mark.parametrize("harm", ["flip", "cut", "empty", "model", "cache type"])
def test_a_damaged_or_stale_state_is_never_used(runner, tmp_path, harm):
    say(runner, model := shapes.tiny(tmp_path / "m.gguf"), LONG)
    runner.unload()
    (state,) = states()
    content = bytearray(state.read_bytes())
    content[-100] ^= harm == "flip"
    state.write_bytes({"cut": content[:-9], "empty": b""}.get(harm, content))
    if harm == "model":
        os.utime(model, (1, 1))
    done, _ = say(runner, model, "b", kv_type="q8_0" if harm == "cache type" else None)
    assert (done.cached_tokens, done.reply_tokens) == (0, 8)


def test_a_state_is_private_and_goes_with_its_chat(runner, tiny_model):
    ask(runner, tiny_model, LONG)
    say(runner, tiny_model, LONG, "one")
    say(runner, tiny_model, "z" + LONG, "two")
    runner.unload()
    assert len(states()) == 2
    assert os.name == "nt" or states_folder().stat().st_mode & 0o77 == 0
    with History() as history:
        history.delete(history.named("one").id)
        assert [path.name.split("-")[0] for path in states()] == [str(history.named("two").id)]


def test_a_chat_that_is_deleted_during_a_reply_leaves_no_state(runner, tiny_model):
    say(runner, tiny_model, "a")
    with History() as history:
        chat = history.named("chat").id
        history.delete(chat)
        request = GenerationRequest((Turn("user", LONG),), ChatSettings(max_tokens=1), chat)
        runner.reply(tiny_model, LoadSettings(), request, lambda _: None, Cancel())
        runner.unload()
        assert states() == []
        history.restore(chat)
    say(runner, tiny_model, LONG)
    runner.unload()
    assert len(states()) == 1


def test_the_oldest_states_make_room(runner, tiny_model):
    states_folder().mkdir(parents=True)
    (old := states_folder() / "99-a-b.state").touch()
    os.truncate(old, 4 * 2**30)
    say(runner, tiny_model, LONG)
    runner.unload()
    assert len(states()) == 1
    assert not old.exists()


def prefill(runner, model, text, cancel=None):
    request = GenerationRequest((Turn("user", text),), ChatSettings())
    runner.prefill(model, LoadSettings(), request, cancel or Cancel())


@pytest.mark.parametrize("kind", shapes.TINY)
def test_reading_ahead_follows_the_typing(runner, tmp_path, kind):
    model = shapes.tiny(tmp_path / "m.gguf", kind)
    expected = ask(runner, model, LONG + "end").text
    ask(runner, model, "other")
    for typed in ("", LONG[:500] + "x" * 200, LONG):
        prefill(runner, model, typed)
    answer = ask(runner, model, LONG + "end")
    assert answer.done.cached_tokens > len(LONG) - 20
    assert answer.text == expected
    again = ask(runner, model, LONG + "end").done
    assert again.cached_tokens >= again.prompt_tokens - 16


def test_reading_ahead_never_loads_and_never_complains(runner, tiny_model):
    prefill(runner, tiny_model, "a")
    assert runner.sample() is None
    ask(runner, tiny_model, "a")
    prefill(runner, tiny_model, "a" * 20_000)
    assert runner.loaded


def test_reading_ahead_gives_way_to_a_message(runner, chat_model):
    ask(runner, chat_model, "Hello")
    cancel = Cancel()
    reader = threading.Thread(target=prefill, args=(runner, chat_model, "one " * 7000, cancel))
    reader.start()
    wait_for(lambda: runner.sample().cache_tokens_reserved > 1024)
    assert "Paris" in ask(runner, chat_model, "What is the capital of France?").text
    reader.join()
    assert cancel.is_set()
