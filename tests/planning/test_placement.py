"""Tiers in a plan, and the speed that it expects."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.buffers import CPU, Buffer, BufferKind, bytes_by_kind, total_bytes
from elbowroom.devices.machine import Gpu, Machine, Speed, Tier, tier_device
from elbowroom.planning.expected_speed import stated_expected_speed
from elbowroom.planning.numa_placement import TierBudget, located, spread, tier_limit
from elbowroom.runtime import Runtime
from elbowroom.settings import SETTINGS, LoadSettings, ModelSpec
from elbowroom.sizes import GIB, MIB
from tests.support.numa import XEON_MAX, Node, detected, two_sockets, xeon_max_flat

CARD = Gpu("Card", 24 * GIB, 24 * GIB, "cuda")


@pytest.fixture(scope="module")
def plan(full_size):
    with Runtime() as runtime:
        yield lambda machine, name="llama-30b", **values: runtime.planner.plan(
            ModelSpec(full_size[name], LoadSettings(**{"context": 2048} | values)), machine
        )


@pytest.fixture(scope="module")
def small_hbm(tmp_path_factory):
    """11.4 GiB of it may be used."""
    nodes = [Node(256, cores=1, megabytes_per_s=200_000), Node(16, megabytes_per_s=800_000)]
    return detected(tmp_path_factory.mktemp("root"), nodes)


def weights(plan):
    return [bytes_by_kind(pool.buffers)[BufferKind.WEIGHTS] for pool in plan.tiers]


def test_a_xeon_max_puts_all_but_the_overhead_in_near_hbm(plan, tmp_path):
    machine = detected(tmp_path, xeon_max_flat(4), XEON_MAX)
    made = plan(machine)
    fast, main, *far = made.tiers
    assert made.settings.memory_tiers == "spill" and not any(pool.buffers for pool in far)
    assert [buffer.kind for buffer in main.buffers] == [BufferKind.OVERHEAD]
    assert fast.needed_bytes + main.needed_bytes == made.peak_bytes
    assert made.placement.budgets[0] == TierBudget((8, 9, 10, 11), fast.limit_bytes)
    assert made.placement.cpus == machine.near_processors


def test_what_does_not_fit_spills_and_says_so(plan, small_hbm):
    made = plan(small_hbm)
    assert made.fits and made.tiers[0].spare_bytes == 0
    assert weights(made)[0] == made.tiers[0].limit_bytes
    assert "5.64 GiB of weights and 3.05 GiB of KV cache in main memory, node 0" in made.notes[-1]


def test_fast_only_refuses_and_offers_to_spill(plan, small_hbm):
    made = plan(small_hbm, memory_tiers="fast")
    assert [(p.limit, p.device) for p in made.problems] == [("capacity", "CPU tier 0")]
    assert [change.values for change in made.changes] == [{"memory_tiers": "spill"}]


def test_fast_only_chooses_a_context_that_stays_in_it(plan, small_hbm):
    fast, main = small_hbm.tiers
    machine = replace(small_hbm, tiers=(replace(fast, free_bytes=8 * GIB), main))
    made = plan(machine, "qwen-7b", context=None, memory_tiers="fast")
    assert made.fits and 4096 < made.config.context < 8192
    assert made.spare_bytes == made.tiers[0].spare_bytes < 200 * MIB
    assert plan(machine, "qwen-7b", context=None).config.context == 8192


def test_threads_keep_to_one_socket_unless_told_otherwise(plan, tmp_path):
    machine = detected(tmp_path, [replace(node, cores=1) for node in two_sockets()])
    assert (plan(machine).config.threads, plan(machine).placement.cpus) == (1, (0, 2))
    crowded, even = plan(machine, threads=2), plan(machine, memory_tiers="interleave")
    assert not crowded.placement.cpus and "far from their memory" in crowded.notes[-1]
    assert not even.placement.cpus and even.placement.budgets[0].nodes == (0, 1)
    assert weights(even)[0] == weights(even)[1]


@pytest.mark.parametrize(
    ("circumstance", "asked", "words"),
    [
        ({"policy_refusal": "Operation not permitted"}, "fast", "forbids placing memory (Oper"),
        ({"policy_refusal": "Operation not permitted"}, None, "forbids placing memory (Oper"),
        ({"inherited_policy": "bind:0"}, None, "set at the start, bind:0"),
        ({"tiers": ()}, "fast", "no tiers here"),
        ({"gpus": (CARD,)}, None, ""),
        ({}, "off", ""),
    ],
)
def test_when_nothing_is_placed(plan, small_hbm, circumstance, asked, words):
    made = plan(replace(small_hbm, **circumstance), memory_tiers=asked)
    assert made.fits and made.settings.memory_tiers == "off" and not made.placement.budgets
    assert words in " ".join(made.notes) and not any(weights(made)[:1])


def test_each_tier_is_read_at_its_own_speed(plan, small_hbm):
    made, off = plan(small_hbm), plan(small_hbm, memory_tiers="off")
    read, (fast, slow) = stated_expected_speed(made).token_bytes, weights(made)
    seconds = read * (fast / 800e9 + slow / 200e9) / (fast + slow)
    assert stated_expected_speed(made).token_s == pytest.approx(seconds, rel=0.01)
    assert stated_expected_speed(off).token_s == pytest.approx(read / 200e9, rel=0.01)


def test_a_split_model_takes_the_time_of_each_device(plan):
    card = replace(CARD, speed=Speed(900e9, 50e-6, {"q4_0": 800e9}))
    machine = Machine(64 * GIB, 64 * GIB, (card,), speed=Speed(60e9, 30e-6, {"q4_0": 40e9}))
    made = plan(machine, gpu_layers=21)
    layer, output = (4 * 6656**2 + 3 * 6656 * 17920) * 18 // 32, 32001 * 6656 * 18 // 32
    assert [(read.device, read.bytes) for read in made.reads] == [
        (CPU, 40 * layer),
        ("GPU 0", 20 * layer + output),
    ]
    seconds = 40 * (layer / 40e9 + 30e-6) + 20 * (layer / 800e9 + 50e-6) + output / 800e9
    assert stated_expected_speed(made).token_s == pytest.approx(seconds, rel=0.01)
    assert stated_expected_speed(plan(replace(machine, gpus=(CARD,)), gpu_layers=21)) is None


def test_experts_count_only_as_used(plan):
    made = plan(Machine(64 * GIB, 64 * GIB, (CARD,)), "experts", gpu_layers=17, cpu_experts=5)
    two_experts = 2 * 3 * 2048 * 4096 * 18 // 32
    rest = (16 * 4 * 2048**2 + 32000 * 2048) * 18 // 32
    assert {(read.device, read.type): read.bytes for read in made.reads} == {
        (CPU, "q4_0"): 5 * two_experts,
        ("GPU 0", "q4_0"): 11 * two_experts + rest,
        ("GPU 0", "f32"): 16 * 32 * 2048 * 4,
    }


sizes = st.integers(0, 20 * GIB)
any_buffers = st.tuples(
    *(st.builds(Buffer, st.just(CPU), st.just(kind), sizes) for kind in BufferKind)
)
modes = st.sampled_from(SETTINGS["memory_tiers"].choices)


@st.composite
def any_tiers(draw):
    kinds = st.tuples(st.integers(0, 64 * GIB), st.integers(1, 4), st.booleans())
    return [
        Tier("", 64 * GIB, free, tuple(range(4 * i, 4 * i + count)), has_processors=has_processors)
        for i, (free, count, has_processors) in enumerate(
            draw(st.lists(kinds, min_size=2, max_size=4))
        )
    ]


@settings(max_examples=200)
@given(any_buffers, any_tiers(), modes)
def test_every_byte_is_placed_once_and_within_the_limits(buffers, tiers, mode):
    placed = spread(buffers, tiers, mode)
    assert bytes_by_kind(placed) == bytes_by_kind(buffers)
    if mode != "fast" and total_bytes(buffers) <= sum(map(tier_limit, tiers)):
        for index, tier in enumerate(tiers):
            held = total_bytes(b for b in placed if b.device == tier_device(index))
            assert held <= tier_limit(tier)


@given(any_buffers, any_tiers(), modes, st.lists(sizes, min_size=4, max_size=4))
def test_a_tier_shows_what_the_kernel_counts_there(buffers, tiers, mode, counted):
    by_node = Counter({tier.nodes[0]: size for tier, size in zip(tiers, counted, strict=False)})
    found = located(spread(buffers, tiers, mode), tiers, by_node)
    for index, tier in enumerate(tiers):
        held = total_bytes(b for b in found if b.device == tier_device(index))
        assert held == by_node[tier.nodes[0]]
    assert bytes_by_kind(found)[BufferKind.WEIGHTS] <= bytes_by_kind(buffers)[BufferKind.WEIGHTS]
