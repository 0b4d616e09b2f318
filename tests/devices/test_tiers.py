import json
from dataclasses import asdict, replace

import pytest

from elbowroom.devices.machine import Gpu, Machine, Speed, order_is_open, ranked
from elbowroom.devices.machine_files import read_machine
from elbowroom.devices.numa import inherited_policy, resident_by_node
from elbowroom.devices.numa_tiers import cpu_cache_bytes, with_tiers
from elbowroom.errors import BadValue
from elbowroom.planning.numa_placement import has_choice
from elbowroom.sizes import GIB, KIB, MIB
from tests.support.numa import XEON_MAX, Node, detected, tree, two_sockets, xeon_max_flat


def order(machine):
    return [tier.nodes for tier in machine.tiers]


def test_a_system_without_numa(tmp_path):
    assert with_tiers(Machine(GIB, GIB), tmp_path) == Machine(GIB, GIB)


def test_one_node(tmp_path):
    machine = detected(tmp_path, [Node(32, cores=8)])
    (tier,) = machine.tiers
    assert (tier.total_bytes, tier.free_bytes, tier.distance) == (32 * GIB, 24 * GIB, 10)
    assert not (has_choice(machine) or machine.near_processors or machine.tier_notes)


def test_two_sockets(tmp_path):
    machine = detected(tmp_path, two_sockets())
    assert [(tier.name, tier.near, tier.distance) for tier in machine.tiers] == [
        ("Main memory, node 0", True, 10),
        ("Far main memory, node 1", False, 21),
    ]
    assert machine.near_processors == (*range(56), *range(112, 168))
    assert machine.near_cores == 56 and not order_is_open(machine.tiers)


def test_xeon_max_flat(tmp_path):
    machine = detected(tmp_path, xeon_max_flat(), XEON_MAX)
    assert order(machine) == [(2,), (0,), (3,), (1,)]
    fast = machine.tiers[0]
    assert (fast.total_bytes, fast.distance, fast.has_processors) == (64 * GIB, 13, False)
    assert fast.firmware_bytes_per_s == 1048.5e9
    assert not (machine.tier_notes or order_is_open(machine.tiers))


def test_xeon_max_flat_with_sub_numa_clusters(tmp_path):
    machine = detected(tmp_path, xeon_max_flat(clusters=4), XEON_MAX)
    assert order(machine) == [(8, 9, 10, 11), (0, 1, 2, 3), (12, 13, 14, 15), (4, 5, 6, 7)]
    assert machine.tiers[0].total_bytes == 64 * GIB and machine.near_cores == 56
    assert machine.tiers[0].firmware_bytes_per_s == 1048.5e9


@pytest.mark.parametrize(
    ("node", "words"),
    [(Node(256, cores=56, cache_gib=64), "64.0 GiB of fast"), (Node(64, cores=56), "All RAM")],
    ids=["cache mode", "HBM only"],
)
def test_a_xeon_max_with_nothing_to_place(tmp_path, node, words):
    machine = detected(tmp_path, [node], XEON_MAX)
    (note,) = machine.tier_notes
    assert note.startswith(words) and "place" in note and not has_choice(machine)


def test_cxl_memory_comes_after_main_memory(tmp_path):
    nodes = [Node(256, cores=56, megabytes_per_s=262100), Node(512, megabytes_per_s=30000)]
    machine = detected(tmp_path, nodes)
    assert order(machine) == [(0,), (1,)] and not machine.near_processors


def test_hbm_and_cxl_on_one_socket_are_two_tiers(tmp_path):
    nodes = [*xeon_max_flat(), Node(512, megabytes_per_s=30000, further=4)]
    assert order(detected(tmp_path, nodes, XEON_MAX)) == [(2,), (0,), (4,), (3,), (1,)]


@pytest.mark.parametrize("stated", [None, 0])
@pytest.mark.parametrize(("measured", "first"), [(None, 0), (30e9, 0), (210e9, 0), (700e9, 1)])
def test_where_the_firmware_is_silent_a_measurement_decides(tmp_path, stated, measured, first):
    main, extra = detected(tmp_path, [Node(256, cores=8), Node(64, megabytes_per_s=stated)]).tiers
    assert order_is_open((main, extra))
    tiers = replace(extra, measured_bytes_per_s=measured), replace(main, measured_bytes_per_s=200e9)
    assert ranked(tiers)[0].nodes == (first,)


def test_a_cpuset_on_the_second_socket(tmp_path):
    machine = detected(tmp_path, xeon_max_flat(), XEON_MAX, cpus="56-63", mems="1,3")
    assert order(machine) == [(3,), (1,)] and all(tier.near for tier in machine.tiers)
    assert machine.available_bytes == 240 * GIB and not machine.near_processors
    assert machine.tier_notes == ("This process's cpuset leaves out the memory of nodes 0, 2.",)


def test_a_cpuset_without_the_fast_memory(tmp_path):
    machine = detected(tmp_path, xeon_max_flat(), XEON_MAX, mems="1")
    assert order(machine) == [(1,)] and machine.near_processors[0] == 56
    assert not has_choice(machine) and machine.available_bytes == 192 * GIB


def test_a_socket_without_memory_is_never_home(tmp_path):
    machine = detected(tmp_path, [Node(0, 0, 16), Node(64, 1, 8)], mems="1")
    assert order(machine) == [(1,)] and machine.near_cores == 8 and not machine.tier_notes


def test_an_accelerators_bandwidth_is_not_the_processors(tmp_path):
    extra = {
        "sys/devices/system/node/has_generic_initiator": "1",
        "sys/devices/system/node/node1/access0/initiators/read_bandwidth": 4_000_000,
    }
    nodes = [Node(480, cores=8, megabytes_per_s=400_000), Node(96)]
    assert order(detected(tmp_path, nodes, extra=extra)) == [(0,), (1,)]


def test_pages_are_counted_by_node_whatever_their_size_and_file_name(tmp_path):
    lines = [
        r"5500 default file=/a\040N1\0759 mapped=3 N0=3 kernelpagesize_kB=4",
        "7f00 prefer (many):1-2 anon=7 dirty=7 N0=2 N12=5 kernelpagesize_kB=4",
        "7f10 bind:1 file=/anon_hugepage\\040(deleted) huge N1=2 kernelpagesize_kB=2048",
        "7f20 default",
    ]
    root = tree(tmp_path, {"proc/7/numa_maps": "\n".join(lines)})
    assert resident_by_node(7, root) == {0: 20 * KIB, 12: 20 * KIB, 1: 4 * MIB}
    assert not resident_by_node(8, root)


@pytest.mark.parametrize("policy", ["bind:1", "interleave=static:0-3,8", "prefer (many):2-3", ""])
def test_an_inherited_policy_is_seen(tmp_path, policy):
    line = f"5500 {policy or 'default'} file=/usr/bin/a:1 mapped=3 N0=3 kernelpagesize_kB=4"
    assert inherited_policy(tree(tmp_path, {"proc/self/numa_maps": line})) == policy


def test_a_shared_cache_counts_once(tmp_path):
    files = {"proc/self/status": "Cpus_allowed_list:\t0-3"}
    for cpu in range(6):
        cache = f"sys/devices/system/cpu/cpu{cpu}/cache"
        files |= {f"{cache}/index0/size": "48K", f"{cache}/index3/size": "32768K"}
        files[f"{cache}/index3/shared_cpu_list"] = f"{cpu & ~1}-{cpu | 1}"
    assert cpu_cache_bytes(tree(tmp_path, files)) == 64 * MIB


def test_a_machine_file_keeps_tiers_and_speeds(tmp_path):
    speed = Speed(6e10, 2e-5, {"q4_0": 3e10})
    gpus = (Gpu("Card", GIB, GIB, speed=speed),)
    machine = replace(detected(tmp_path, xeon_max_flat(), XEON_MAX), speed=speed, gpus=gpus)
    written = asdict(replace(machine, tiers=machine.tiers[::-1]))
    (path := tmp_path / "machine.json").write_text(json.dumps(written))
    assert read_machine(path) == machine


TIER = {"name": "HBM", "total_bytes": 5e9, "free_bytes": 4}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tiers": [TIER | {"free_bytes": 6e9}]}, "tiers.0.free_bytes"),
        ({"tiers": [TIER | {"firmware_bytes_per_s": -1}]}, "tiers.0.firmware_bytes_per_s"),
        ({"tiers": [TIER | {"measured_byte_per_s": 1}]}, "measured_bytes_per_s"),
        ({"tiers": [TIER] * 65}, "more than 64 tiers"),
        ({"speed": {"bytes_per_s": 0}}, "speed.bytes_per_s"),
        ({"speed": {"bytes_per_s": float("nan")}}, "speed.bytes_per_s"),
        ({"speed": {"bytes_per_s": 9e9, "by_type": {"q4_0": 0}}}, "speed.by_type.q4_0"),
        ({"speed": 9}, "speed"),
        ({"near_cores": 0}, "near_cores"),
    ],
)
def test_a_wrong_figure_is_named(tmp_path, fields, words):
    path = tmp_path / "machine.json"
    path.write_text(json.dumps({"memory_bytes": 9, "available_bytes": 9} | fields))
    with pytest.raises(BadValue, match=words):
        read_machine(path)
