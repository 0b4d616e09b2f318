import json

import pytest

from elbowroom.errors import Cancelled
from elbowroom.progress import Cancel
from elbowroom.runtime.tuned_settings import write_tuned
from elbowroom.runtime.tuning import tune
from elbowroom.settings import LoadSettings, ModelSpec
from tests.support.asking import elbowroom, pace_by_batch_size


@pytest.mark.parametrize(
    ("seconds", "winner"),
    [
        ({64: 0.8, 128: 0.5, 256: 1, 512: 0.7}, 128),
        ({64: 0.99, 128: 2, 256: 1, 512: 2}, 256),  # a gain of 1% is noise
    ],
)
def test_the_fastest_trial_is_kept_for_later_plans(
    runtime, tiny_model, monkeypatch, seconds, winner
):
    pace_by_batch_size(monkeypatch, seconds)
    result = tune(runtime, ModelSpec(tiny_model, LoadSettings(threads=1)), lambda _: None, Cancel())
    assert {trial.values["flash_attention"] for trial in result.trials} == {True, False}
    assert "threads" not in result.best.values
    assert result.best.values == result.trials[0].values | {"batch_size": winner}
    assert 0 < result.best.wait_s == pytest.approx(seconds[winner] * result.trials[0].wait_s)
    plan = json.loads(elbowroom("plan", tiny_model, "--json").stdout)
    assert plan["settings"].items() >= result.best.values.items()


def test_tuned_values_yield_to_the_user_the_cache_type_and_the_fit(runtime, tiny_model):
    write_tuned(
        tiny_model, runtime.planner.machine(), {"flash_attention": False, "batch_size": 2048}
    )

    def planned(**values):
        plan = runtime.planner.plan(ModelSpec(tiny_model, LoadSettings(context=8192, **values)))
        return plan.fits, plan.settings.flash_attention, plan.settings.batch_size

    assert planned() == (True, False, 2048)
    assert planned(batch_size=32) == (True, False, 32)
    assert planned(kv_type="q8_0") == (True, True, 2048)
    fits, _, batch_size = planned(kv_type="f16", memory_limit=100 * 2**20)
    assert fits
    assert batch_size < 2048


def test_a_damaged_result_is_noted_and_left(runtime, tiny_model, home):
    write_tuned(tiny_model, runtime.planner.machine(), {"threads": 0})
    assert "tuned settings are not used" in runtime.planner.plan(ModelSpec(tiny_model)).notes[-1]
    assert len(list(home.glob("config/tuned/*.json"))) == 1


def test_cancelling_keeps_nothing(runtime, tiny_model, home):
    cancel = Cancel()
    with pytest.raises(Cancelled):
        tune(
            runtime,
            ModelSpec(tiny_model, LoadSettings()),
            lambda at: at.done and cancel.set(),
            cancel,
        )
    assert (runtime.pool.loaded, list(home.glob("config/tuned/*"))) == (None, [])


def test_the_command_lists_its_trials(tiny_model):
    result = elbowroom("tune", tiny_model, "--context", 256)
    assert result.returncode == 0
    assert sum(line.startswith("*") for line in result.stdout.splitlines()) == 1
