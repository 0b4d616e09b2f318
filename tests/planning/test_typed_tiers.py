"""Tiers and speeds in a machine file, as people type them."""

import json

import pytest

from elbowroom.devices.machine_files import read_machine
from elbowroom.errors import BadValue
from elbowroom.settings import ModelSpec

HBM = {"name": "HBM", "total_bytes": 1e8, "free_bytes": 1e8, "has_processors": False}
DDR = {"name": "DDR", "total_bytes": 8e9, "free_bytes": 7e9}


@pytest.fixture
def typed(tmp_path):
    def typed(**fields):
        path = tmp_path / "machine.json"
        path.write_text(json.dumps({"memory_bytes": 8e9, "available_bytes": 7e9} | fields))
        return read_machine(path)

    return typed


def test_a_measured_tier_is_ranked_against_a_stated_one(typed, runtime, chat_model):
    machine = typed(
        tiers=[DDR | {"firmware_bytes_per_s": 2e11}, HBM | {"measured_bytes_per_s": 6e11}]
    )
    assert [tier.name for tier in machine.tiers] == ["HBM", "DDR"]
    notes = runtime.planner.plan(ModelSpec(chat_model), machine).notes
    assert any(note.endswith("of KV cache in DDR.") for note in notes)


@pytest.mark.parametrize(
    "fields",
    [
        {"tiers": [HBM | {"total_bytes": 64, "free_bytes": 64}, DDR]},
        {"tiers": [HBM | {"firmware_bytes_per_s": 1000}, DDR]},
        {"speed": {"bytes_per_s": 60}},
        {"speed": {"bytes_per_s": 6e10, "by_type": {"q4_0": 40_000}}},
    ],
)
def test_an_amount_in_larger_units_is_refused(typed, fields):
    with pytest.raises(BadValue, match="Sizes are in bytes"):
        typed(**fields)
