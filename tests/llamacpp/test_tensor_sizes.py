"""Plans from an engine whose memory breakdown cannot be read, as on macOS and Windows."""

import sys

import pytest

from elbowroom.buffers import BufferKind
from elbowroom.devices.machine import Gpu, Machine
from elbowroom.progress import Cancel
from elbowroom.runtime import Runtime
from elbowroom.settings import LoadSettings, ModelSpec
from elbowroom.sizes import GIB, KIB, MIB
from tests.support import engines, shapes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs the exact reader too")
GPU = Gpu("Card", 24 * GIB, 24 * GIB, "cuda")


@pytest.fixture(scope="module")
def without_breakdown(tmp_path_factory):
    return engines.without_symbol(tmp_path_factory.mktemp("engine"), engines.BREAKDOWN)


def assert_agree(found, exact):
    assert [(b.device, b.kind) for b in found] == [(b.device, b.kind) for b in exact]
    for ours, theirs in zip(found, exact, strict=True):
        most = 21 * KIB if ours.kind is BufferKind.COMPUTE else 0
        assert ours.kind is BufferKind.OVERHEAD or 0 <= ours.bytes - theirs.bytes <= most, (
            ours,
            theirs,
        )


@pytest.mark.parametrize("kind", [*shapes.TINY, "full size"])
def test_plans_equal_the_exact_ones(kind, tmp_path, full_size, without_breakdown, monkeypatch):
    tiny = kind in shapes.TINY
    model = shapes.tiny(tmp_path / "model.gguf", kind) if tiny else next(iter(full_size.values()))

    def plans():
        with Runtime() as runtime:
            return [
                runtime.planner.plan(
                    ModelSpec(model, settings), Machine(64 * GIB, 64 * GIB, gpus)
                ).buffers
                for settings, gpus in (
                    (LoadSettings(context=512, kv_type="q8_0"), ()),
                    (LoadSettings(context=512, gpu_layers=2), (GPU,)),
                    (LoadSettings(context=512, gpu_layers=99), (GPU, GPU)),
                )
            ]

    exact = plans()
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(without_breakdown))
    tallied = plans()
    assert tallied[0][:-1] != exact[0][:-1], "the exact reader was still used"
    for found, expected in zip(tallied, exact, strict=True):
        assert_agree(found, expected)


def test_a_load_is_measured_by_its_log(runtime, chat_model, without_breakdown, monkeypatch):
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(without_breakdown))
    plan, measured = runtime.scheduler.verify(
        ModelSpec(chat_model, LoadSettings(context=512)), lambda _: None, Cancel()
    )
    for planned, found in zip(plan.buffers, measured, strict=True):
        assert (planned.device, planned.kind) == (found.device, found.kind)
        assert planned.kind is BufferKind.OVERHEAD or abs(planned.bytes - found.bytes) < 40 * KIB


def test_a_cache_list_that_no_graph_uses_is_allowed_for():
    from elbowroom.llamacpp.log import LoggedBuffer
    from elbowroom.llamacpp.memory.tensor_sizes import _unseen_caches

    on_processor, on_gpu = (
        LoggedBuffer(name, BufferKind.KV_CACHE, 0) for name in ("CPU", "Vulkan0")
    )
    logged = [on_processor, on_gpu, on_gpu]
    assert _unseen_caches(logged, logged, 3) == []
    assert _unseen_caches(logged, logged[:2], 3) == [
        LoggedBuffer("Vulkan0", BufferKind.KV_CACHE, 3 * MIB)
    ]
