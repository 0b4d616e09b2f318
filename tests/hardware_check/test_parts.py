"""The known answers, the memory budget and the facts, without a worker."""

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.devices.machine import Gpu
from elbowroom.hardware_check.device_check import budgets
from elbowroom.ipc.check_protocol import Reached
from elbowroom.llamacpp.graphs.patterns import BLOCK, Patterns, Weights
from elbowroom.sizes import GIB, MIB
from elbowroom.worker.check.devices import of_pci_device
from elbowroom.worker.check.matmul import could_be_rounding, shapes
from tests.support.other_apps import put


@pytest.mark.parametrize("shape", shapes(16).values(), ids=str)
def test_no_back_end_s_rounding_changes_an_answer(shape):
    weights = Weights(shape.kind, shape.depth)
    stored = weights.matrix(61, 0).reshape(61, -1)
    values = gguf.dequantize(stored, gguf.GGMLQuantizationType[shape.kind])
    ones = weights.activations(1).view(np.float32)
    # bf16 keeps fewer bits than TF32 or f16.
    assert not any((operand.view(np.uint32) & 0xFFFF).any() for operand in (values, ones))
    if weights.is_quantised:
        assert (np.abs(ones).reshape(-1, BLOCK).max(axis=1) / 127 == 1).all()
    terms = values * ones
    assert (terms.sum(axis=1) == weights.sums(61, 0)).all()
    # Any run of terms, in any number of lanes, stays where f16 holds every whole number.
    for lanes in (1, 2, 4, 8, 16, 32, 64):
        assert np.ptp(terms.reshape(61, -1, lanes).cumsum(axis=1), axis=1).max() < 2048


def test_patterns_set_and_clear_every_bit():
    every = np.array([Patterns(4096).pattern(variant) for variant in range(10)])
    assert (np.bitwise_or.reduce(every) == 0xFF).all()
    assert not np.bitwise_and.reduce(every).any()


SIZES = st.integers(0, 64 * GIB) | st.integers(0, GIB)
REACHED = st.builds(
    Reached,
    st.builds(
        Gpu, st.just(""), SIZES, SIZES, unified=st.booleans(), remote=st.sampled_from([None, "a"])
    ),
    st.just(()),
    st.integers(0, 200 * MIB),
    st.integers(0, GIB),
)


@given(st.lists(REACHED, max_size=6), SIZES, st.none() | SIZES)
def test_budgets_keep_within_every_limit(devices, available, limit):
    sizes = budgets([[device] for device in devices], available, limit)
    pairs = [(reached.device, size) for reached, size in zip(devices, sizes, strict=True)]
    held = sum(reached.worker_bytes for reached in devices)
    assert all(0 <= size <= device.free_bytes // 2 for device, size in pairs)
    assert sum(size for device, size in pairs if device.unified) <= max(0, available - held) // 2
    if limit is not None and any(sizes):
        assert held + sum(size for d, size in pairs if d.unified and not d.remote) <= limit


def test_weights_outgrow_a_large_cache():
    cache = 768 * MIB
    processor = Reached(Gpu("", 64 * GIB, 64 * GIB, "cpu", unified=True), (), 0, cache)
    assert budgets([[processor]], 64 * GIB, None) == [3 * cache]


def test_a_card_s_driver_and_clocks_are_read_from_sysfs(tmp_path):
    card = tmp_path / "bus/pci/devices/0000:0a:00.0"
    put(tmp_path / "drivers/amdgpu/module/version", b"6.10.5\n")
    put(card / "hwmon/hwmon3/freq1_input", b"2450000000\n")
    put(card / "hwmon/hwmon3/temp1_input", b"71000\n")
    (card / "driver").symlink_to(tmp_path / "drivers/amdgpu")
    assert dict(of_pci_device(tmp_path, "0000:0A:00.0")) == {
        "Driver": "amdgpu 6.10.5",
        "Core clock": "2450 MHz",
        "Temperature": "71 °C",
    }


def test_rounding_of_a_whole_product_is_told_from_a_fault():
    weights = Weights("Q4_0", 4096)
    expected = weights.sums(512, 0)
    # Each block as a GPU sums it, with the activations' scale and sum one step of f16 short.
    scale, total = (np.float32(np.nextafter(np.float16(x), np.float16(0))) for x in (1, 158))
    cut = (expected + 128 * 8 * 158) * scale - 128 * 8 * total
    assert np.abs(cut - expected).min() > 40
    assert could_be_rounding(cut[None], expected)
    assert could_be_rounding(64 * expected[None] * scale, 64 * expected)
    one_column = np.arange(512) == 7
    for wrong in (expected + one_column, cut + 8 * one_column, expected + 1024, 0 * cut, 2 * cut):
        assert not could_be_rounding(wrong[None].astype(np.float32), expected)
    assert not could_be_rounding(np.where(one_column, np.nan, cut)[None], expected)
