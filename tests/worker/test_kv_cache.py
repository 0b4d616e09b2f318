"""After an edit, a regenerate, a stop or growth, the logits are those of a fresh prefill."""

import random

import numpy as np
import pytest

from elbowroom.diagnostics.error_patterns import NOT_NUMBERS
from elbowroom.errors import Cancelled
from elbowroom.ipc.launch import SCRATCH_VARIABLE
from elbowroom.llamacpp.log import EngineFault, EngineLog
from elbowroom.llamacpp.model import Model
from elbowroom.planning.footprint import LoadConfig
from elbowroom.progress import Cancel
from elbowroom.worker.inference.kv_cache import KvCache
from elbowroom.worker.status import StatusReporter
from tests.support import shapes

CONFIG = LoadConfig(4096, "f16", (), 0, None, batch_size=64, threads=1, drafts=True)
LOG = EngineLog()


@pytest.fixture(params=shapes.TINY)
def new_kv_cache(request, tmp_path, monkeypatch):
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path / "scratch"))
    model = Model(shapes.tiny(tmp_path / "m.gguf", request.param), (), 0, LOG, lambda _: None)
    return lambda grow=True: KvCache(
        model, CONFIG, grow, StatusReporter((), (), LOG, lambda _: None)
    )


def tokens(count, seed):
    return random.Random(seed).choices(range(5, 260), k=count)


def prefill(kv_cache, prompt, cancel=None):
    kv_cache.rewind_for(prompt)
    cached = kv_cache.make_room_for(prompt)
    kv_cache.prefill(prompt, lambda _: None, cancel or Cancel())
    return cached


def assert_as_fresh(kv_cache, new_kv_cache):
    fresh = new_kv_cache(grow=False)
    prefill(fresh, list(kv_cache.tokens))
    expected = np.array(fresh.logits()[:262])
    assert expected.std() > 0.1
    np.testing.assert_allclose(kv_cache.logits()[:262], expected, atol=0.02)


@pytest.mark.parametrize("kept", [0, 10, 300, 690, 699, 705, 990])
def test_an_edit_anywhere(new_kv_cache, kept):
    kv_cache, chat = new_kv_cache(), tokens(1000, 1)
    prefill(kv_cache, chat[:700])
    for token in chat[700:]:
        kv_cache.extend([token])
    edited = chat[:kept] + tokens(3, 2)
    prefill(kv_cache, edited)
    assert kv_cache.tokens == edited
    assert_as_fresh(kv_cache, new_kv_cache)


def test_a_regenerate_prefills_almost_nothing_again(new_kv_cache):
    kv_cache, prompt = new_kv_cache(), tokens(600, 1)
    prefill(kv_cache, prompt)
    for seed in (2, 3):
        for token in tokens(500, seed):
            kv_cache.extend([token])
        assert prefill(kv_cache, prompt) >= len(prompt) - 16
        assert_as_fresh(kv_cache, new_kv_cache)


def test_rejected_drafts_leave_no_trace(new_kv_cache):
    kv_cache, dice = new_kv_cache(), random.Random(1)
    kv_cache.warm_up()
    prefill(kv_cache, tokens(700, 1))
    for seed in range(100 * kv_cache.can_take_back):
        kv_cache.extend(tokens(16, seed))
        kv_cache.take_back(dice.randrange(16))
    kv_cache.extend([7])
    assert_as_fresh(kv_cache, new_kv_cache)


def test_neither_a_tool_round_nor_the_next_question_processes_the_chat_again(new_kv_cache):
    kv_cache, prompt = new_kv_cache(), tokens(600, 1)
    asked = prompt
    prefill(kv_cache, prompt)
    for seed in (2, 3, 4):
        for token in tokens(200, seed):  # a call, which the template then writes its own way
            kv_cache.extend([token])
        earlier, prompt = prompt, prompt + tokens(300, seed + 10)
        assert kv_cache.rewind_for(prompt) >= len(earlier) - 16
        kv_cache.keep_turn_start(is_tool_round=True)
        prefill(kv_cache, prompt)
    assert prefill(kv_cache, asked + tokens(100, 5)) >= len(asked) - 16
    assert_as_fresh(kv_cache, new_kv_cache)


def test_growth_keeps_the_state(new_kv_cache, tmp_path):
    kv_cache, chat = new_kv_cache(), tokens(2500, 1)
    prefill(kv_cache, chat[:700])
    for token in chat[700:1100]:
        kv_cache.extend([token])
    assert prefill(kv_cache, chat) == 1100
    assert_as_fresh(kv_cache, new_kv_cache)
    assert not list(tmp_path.glob("scratch/*"))


def test_growth_with_no_disk_prefills_the_chat_again(new_kv_cache, tmp_path):
    (tmp_path / "scratch").write_text("a file is in the way")
    kv_cache, chat = new_kv_cache(), tokens(1200, 1)
    prefill(kv_cache, chat[:700])
    can_grow = kv_cache._model.has_kv_cache
    assert prefill(kv_cache, chat) == (0 if can_grow else 700)
    assert kv_cache.tokens == chat
    assert_as_fresh(kv_cache, new_kv_cache)


class CancelInsideABatch(Cancel):
    calls = 0

    def is_set(self):
        self.calls += 1
        return self.calls > 30


def test_a_stop_inside_a_batch(new_kv_cache):
    kv_cache, chat = new_kv_cache(), tokens(420, 1)
    prefill(kv_cache, chat[:400])
    with pytest.raises(Cancelled):
        prefill(kv_cache, chat + tokens(100, 2), CancelInsideABatch())
    prefill(kv_cache, chat[:403])
    assert_as_fresh(kv_cache, new_kv_cache)


@pytest.mark.parametrize("new_kv_cache", ["attention", "window", "hybrid"], indirect=True)
@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_reply_that_outgrows_the_kv_cache_with_no_disk(new_kv_cache, tmp_path, is_stopped):
    (tmp_path / "scratch").write_text("a file is in the way")
    kv_cache, chat = new_kv_cache(), tokens(1032, 1)
    prefill(kv_cache, chat[:712])
    for start in range(712, 1016, 16):
        kv_cache.extend(chat[start : start + 16])
    if is_stopped:
        with pytest.raises(Cancelled):
            kv_cache.extend(chat[1016:], CancelInsideABatch())
        assert len(kv_cache.tokens) < 1016
        prefill(kv_cache, chat)
    else:
        kv_cache.extend(chat[1016:])
    assert kv_cache.tokens == chat
    assert_as_fresh(kv_cache, new_kv_cache)


@pytest.mark.parametrize("length", [1100, 2500])
def test_a_private_state_grows_without_the_disk(new_kv_cache, tmp_path, length):
    kv_cache, chat = new_kv_cache(), tokens(length, 1)
    kv_cache.is_private = True
    prefill(kv_cache, chat[:700])
    prefill(kv_cache, chat)
    assert not (tmp_path / "scratch").exists()
    assert kv_cache.tokens == chat
    assert_as_fresh(kv_cache, new_kv_cache)


def test_a_restored_state_gives_the_same_logits(new_kv_cache, tmp_path):
    saved, restored, chat = new_kv_cache(), new_kv_cache(), tokens(200, 1)
    prefill(saved, chat)
    assert saved.save(tmp_path / "state")
    assert restored.restore(tmp_path / "state", len(chat))
    assert prefill(restored, [*chat, 7]) == prefill(saved, [*chat, 7]) == len(chat)
    # A window's cells come back in other places, so they are added up in another order.
    rounding = 1e-5 * bool(saved._model.window)
    np.testing.assert_allclose(restored.logits()[:262], saved.logits()[:262], 0, rounding)
    assert prefill(restored, chat[:190] + tokens(5, 3)) >= 184
    assert_as_fresh(restored, new_kv_cache)


@pytest.mark.parametrize("spoiled", ["nan", "inf", "-inf"])
def test_one_logit_that_is_no_number_is_a_fault(new_kv_cache, spoiled):
    prefill(kv_cache := new_kv_cache(), tokens(3, 1))
    kv_cache.logits()[261] = float(spoiled)
    with pytest.raises(EngineFault, match=NOT_NUMBERS):
        kv_cache.logits()
