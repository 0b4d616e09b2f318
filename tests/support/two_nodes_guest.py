"""What the `two_nodes` benchmark runs in its guest. Node 1 is small, and has no processors."""

import os
import platform
import sys
from pathlib import Path

from elbowroom.buffers import BufferKind, bytes_by_kind, total_bytes
from elbowroom.devices import numa
from elbowroom.devices.sysfs import text
from elbowroom.planning.plan import DoesNotFit
from elbowroom.progress import Cancel
from elbowroom.runtime import Runtime
from elbowroom.settings import LoadSettings, ModelSpec
from elbowroom.sizes import MIB
from tests.benchmarks.two_nodes import PASSED
from tests.support.asking import workers
from tests.support.numa import pages

SLACK = 6 * MIB  # huge pages at the edges, and the compute buffer's pages that are in use


def load(runtime, label, model, mode):
    """Returns the plan, and the bytes that the kernel counts on node 1."""
    settings = LoadSettings(context=512, batch_size=32, memory_tiers=mode)
    plan, _ = runtime.scheduler.verify(ModelSpec(model, settings), lambda _: None, Cancel())
    counted = pages(workers()[0].pid)
    on_extra = sum(size for (_, node), size in counted.items() if node == 1)
    (pool,) = (p for p, tier in zip(plan.tiers, plan.machine.tiers, strict=True) if 1 in tier.nodes)
    shown = total_bytes(b for b in runtime.pool.sample().on_tiers if b.device == pool.device)
    sizes = bytes_by_kind(pool.buffers)
    planned = sizes[BufferKind.WEIGHTS] + sizes[BufferKind.KV_CACHE]
    policies = {f"{name} on {node}": size // MIB for (name, node), size in sorted(counted.items())}
    print(f"{label}: node 1 holds {on_extra // MIB} MiB, planned {planned // MIB}. {policies}")
    assert abs(on_extra - planned) < SLACK and abs(shown - on_extra) < MIB
    runtime.pool.unload()
    return plan, on_extra


def fill_node_1_with_cached_files(*files):
    numa.set_for_thread(numa.Mode.BIND, (1,))
    for path in files:
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while file.read(MIB):
                pass
    numa.set_for_thread(numa.Mode.DEFAULT)
    print(text(Path("/sys/devices/system/node/node1/meminfo")).splitlines()[1])


def with_firmware_figures(runtime, small, large):
    assert [tier.nodes for tier in runtime.planner.machine().tiers] == [(1,), (0,)]
    assert load(runtime, "off", small, "off")[1] < SLACK
    plan, held = load(runtime, "automatic, the file cached on node 0", small, None)
    assert held > bytes_by_kind(plan.buffers)[BufferKind.WEIGHTS]
    plan, held = load(runtime, "automatic, spilling", large, None)
    print(*plan.notes)
    assert 80 * MIB < held < bytes_by_kind(plan.buffers)[BufferKind.WEIGHTS]
    try:
        load(runtime, "fast, too large", large, "fast")
    except DoesNotFit as refusal:
        print(f"fast, too large: {refusal}")
    else:
        raise AssertionError("it was not refused")
    load(runtime, "fast", small, "fast")
    load(runtime, "interleave", small, "interleave")
    fill_node_1_with_cached_files(small, large)
    load(runtime, "automatic, node 1 full of cached files", small, None)


def with_silent_firmware(runtime, small, _):
    """Both nodes are the same memory of the host, so either may come first."""
    assert all(tier.measured_bytes_per_s for tier in runtime.planner.machine().tiers)
    load(runtime, "automatic", small, None)


def main():
    firmware, *models = sys.argv[1:]
    with Runtime() as runtime:
        print(
            f"Linux {platform.release()}, firmware {firmware}",
            *runtime.planner.machine().tiers,
            sep="\n",
        )
        checks = with_firmware_figures if firmware == "stated" else with_silent_firmware
        checks(runtime, *map(Path, models))
    print(PASSED)


if __name__ == "__main__":
    main()
