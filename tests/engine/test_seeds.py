"""A seed gives the logits of an empty cache, bit for bit, whatever came before."""

import json
import random
from dataclasses import replace

import pytest
import xxhash

from elbowroom.chat.events import Text
from elbowroom.chat.turns import Question, Turn
from elbowroom.engine.launch import SCRATCH_VARIABLE
from elbowroom.engine.worker.header import read_header
from elbowroom.engine.worker.log import EngineLog
from elbowroom.engine.worker.model import Model
from elbowroom.engine.worker.replying import Replier
from elbowroom.engine.worker.sequence import Sequence
from elbowroom.engine.worker.status import Status
from elbowroom.planning.footprint import Layout
from elbowroom.progress import Cancel
from elbowroom.settings import ChatSettings
from tests.support import shapes
from tests.support.serving import serving

LAYOUT = Layout(4096, "f16", (), 0, None, batch_size=64, threads=1, drafts=True)
LOG = EngineLog()
# The penalty makes a reply repeat itself, so that it is drafted.
SEEDED = ChatSettings(seed=1, temperature=1, max_tokens=40, frequency_penalty=-2)
OPENING = len("\n") + 1 + len("assistant\n")


class Watched(Replier):
    """The worker's own replier, in this process, with every reply's logits in view."""

    def __init__(self, path, model, layout=LAYOUT):
        status = Status((), (), LOG, lambda _: None)
        sequence = Sequence(model, layout, True, status)
        sequence.warm_up()
        self.events, self.logits = [], []
        header = read_header(path, LOG)
        super().__init__(header, model, "m", layout, sequence, status, self.events.append)

    def _pick(self, chain, guide, index):
        values = self.sequence.logits(index)[: self.tokenizer.size]
        self.logits.append(xxhash.xxh3_64_hexdigest(repr(values).encode()))
        return super()._pick(chain, guide, index)

    def answer(self, question, cancel=None):
        self.events.clear()
        self.logits = []
        self.done = self.reply(question, cancel or Cancel())
        self.text = "".join(event.text for event in self.events if isinstance(event, Text))
        if question.chat:
            self.states.save(question.chat)
        return self.logits


@pytest.fixture(params=shapes.TINY)
def start(request, tmp_path, monkeypatch):
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path / "scratch"))
    path = shapes.tiny(tmp_path / "m.gguf", request.param)
    model = Model(path, (), 0, LOG, lambda _: None)
    return lambda **changes: Watched(path, model, replace(LAYOUT, **changes))


def question(*texts, chat=None, is_private=False, **changes):
    turns = tuple(Turn(("user", "assistant")[i % 2], text) for i, text in enumerate(texts))
    return Question(turns, replace(SEEDED, **changes), chat, is_private)


def letters(count, seed=0):
    return "".join(random.Random(seed).choices("abcdefgh", k=count))


class CancelAfter(Cancel):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def is_set(self):
        self.calls -= 1
        return self.calls < 0


@pytest.mark.parametrize("seed", range(2))
def test_after_any_history(start, seed):
    dice, replier, texts = random.Random(seed), start(), [letters(150)]
    for step in range(30):
        new = letters(dice.choice([3, 40, 64, 130]), step)
        going_on, edited = [*texts, new, new[::-1]], [*texts[:-1], texts[-1][:-20] + new]
        texts = dice.choice([texts, going_on, edited, texts[: 1 + len(texts) // 4 * 2]])
        asked = question(*texts, chat=1)
        unseeded = question(
            *texts, chat=1, seed=None, temperature=0, max_tokens=dice.choice([1, 300])
        )
        match dice.randrange(8):
            case 0:
                replier.answer(unseeded)
            case 1:
                replier.read_ahead(dice.choice([asked, unseeded]), Cancel())
            case 2:
                replier.read_ahead(asked, CancelAfter(dice.randrange(200)))
            case 3:
                replier.answer(asked, CancelAfter(dice.randrange(200)))
            case 4:
                replier = start()
            case 5:
                replier.answer(question(*texts, seed=2, max_tokens=300))
        assert replier.answer(asked) == start().answer(question(*texts)), step


@pytest.mark.parametrize("where", ["disk", "no disk", "private"])
def test_whether_or_not_the_cache_grows_during_the_reply(start, tmp_path, where):
    if where == "no disk":
        (tmp_path / "scratch").write_text("a file is in the way")
    asked = question(letters(720), is_private=where == "private", max_tokens=350)
    grown = start()
    grown.answer(question(letters(2100, 1), max_tokens=1))
    assert start().answer(asked) == grown.answer(asked)


def test_whatever_batches_cost_on_this_machine(start, home):
    asked, first = question("a", max_tokens=100), start()
    first.answer(question("a", seed=None, temperature=0, max_tokens=100))
    found = []
    for cost in (1, 99):
        for path in home.glob("cache/batch-costs/*"):
            costs = dict.fromkeys((2, 4, 8, 12, 16), cost)
            path.write_text(json.dumps({"version": 1, 1: 1, **costs}))
        found.append((replier := start()).answer(asked))
        assert (replier.done.drafted_tokens > 0) == replier.sequence.can_take_back
    assert found[0] == found[1]


def test_a_state_from_other_load_settings_serves_only_without_a_seed(start):
    start(batch_size=32).answer(question(letters(300), chat=1))
    (unseeded := start()).reply(question(letters(300), chat=1, seed=None), Cancel())
    assert not any(getattr(event, "total", 0) > 16 for event in unseeded.events)
    assert start().answer(question(letters(300), chat=1)) == start().answer(question(letters(300)))


@pytest.mark.parametrize("restarts", [False, True])
def test_a_chat_reuses_all_before_its_last_reply(start, restarts):
    replier, texts, before = start(), [], OPENING
    for turn in range(4):
        texts.append(letters(100, turn))
        replier.answer(question(*texts, chat=1))
        assert replier.done.cached_tokens == before - OPENING
        before = replier.done.prompt_tokens
        replier.answer(question(*texts, chat=1))
        assert replier.done.cached_tokens == before - OPENING
        texts.append(letters(50, turn))
        replier = start() if restarts else replier


def test_reading_ahead_leaves_less_than_a_batch(start):
    replier, texts = start(), (letters(100), letters(200, 1), letters(150, 2))
    replier.answer(question(texts[0]))
    for typed in (0, 70, 150):
        replier.read_ahead(question(*texts[:2], texts[2][:typed]), Cancel())
    replier.answer(question(*texts))
    assert replier.done.prompt_tokens - replier.done.cached_tokens < LAYOUT.batch_size + OPENING


def test_the_same_request_twice_to_one_server(runner, chat_model):
    with serving(runner, chat_model, {"context": 512}) as served:
        for seed in range(2):
            fields = {"seed": seed, "temperature": 1, "max_tokens": 48}
            one, other = (served.text(f"Tell a story about {seed} owls.", **fields) for _ in "12")
            assert one == other
