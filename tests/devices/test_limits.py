import json
from dataclasses import asdict, replace

import pytest

from elbowroom.devices.machine_files import built_in_machines, read_machine
from elbowroom.devices.pressure import MemoryReading, PressureGauge
from elbowroom.devices.system import cgroup_available_bytes
from elbowroom.errors import BadValue
from elbowroom.sizes import GIB, MIB
from tests.support.numa import tree


def test_the_nearest_limit_of_any_parent_group_counts(tmp_path):
    files = {
        "proc/self/cgroup": "0::/user/app",
        "sys/fs/cgroup/user/app/memory.max": "max",
        "sys/fs/cgroup/user/app/memory.high": 5000,
        "sys/fs/cgroup/user/app/memory.current": 1000,
        "sys/fs/cgroup/user/memory.max": 6000,
        "sys/fs/cgroup/user/memory.current": 4000,
        "sys/fs/cgroup/user/memory.stat": "anon 3500\ninactive_file 300\nactive_file 200",
    }
    assert cgroup_available_bytes(tree(tmp_path, files)) == 2500


@pytest.mark.parametrize(("limit", "room"), [(900, 500), (9223372036854771712, None)])
def test_a_version_1_container_sees_its_group_at_the_top(tmp_path, limit, room):
    files = {
        "proc/self/cgroup": "5:cpu:/x\n4:memory:/docker/abc",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": limit,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 400,
    }
    assert cgroup_available_bytes(tree(tmp_path, files)) == room


def test_no_groups(tmp_path):
    assert cgroup_available_bytes(tmp_path) is None


CALM = MemoryReading(0, 16 * GIB, 8 * GIB, 0, GIB)


def swap_for(seconds, available):
    gauge = PressureGauge(None)
    for second in range(seconds + 1):
        reading = MemoryReading(second, 16 * GIB, available, second * 50 * MIB, GIB)
        pressure = gauge.update(reading)
    return pressure, gauge.update(replace(reading, time=seconds + 1))


def test_swapping_warns_and_then_stops_only_if_memory_is_short():
    assert swap_for(2, GIB)[0].message.startswith("The system is swapping")
    assert not swap_for(9, GIB)[0].must_stop
    assert swap_for(10, GIB)[0].must_stop
    during, after = swap_for(60, 8 * GIB)
    assert not during.must_stop
    assert after.message == ""


def test_the_memory_limit_is_enforced():
    assert not PressureGauge(GIB).update(CALM).must_stop
    assert PressureGauge(GIB - 1).update(CALM).must_stop


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_machine_file_as_any_shell_saves_it(tmp_path, encoding):
    for machine in built_in_machines():
        text = json.dumps(asdict(machine) | {"later": 1}, indent=1)
        text = text.replace('"metal"', '" Metal "')
        (path := tmp_path / "m.json").write_text(text, encoding, newline="\r\n")
        assert read_machine(path) == machine


def test_a_machine_file_in_a_windows_code_page_is_read_and_says_so(tmp_path):
    text, notes = '{"name": "Büro Müller", "memory_bytes": 8, "available_bytes": 8}', []
    (path := tmp_path / "m.json").write_text(text, "cp1252")
    assert read_machine(path, notes.append).name == "Büro Müller"
    assert notes == [f"{path} was read as Windows-1252."]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        ("```json\n{}\n```", "line 1, at '```json.*no code fences"),
        ("[]", "top level"),
        ('{"memory_bytes": 8, "available_bytes": 8, "gpu": []}', "Did you mean 'gpus'"),
        ('{"memory_bytes": 8}', "available_bytes: Field required"),
        ('{"memory_bytes": 8, "available_bytes": -1}', "available_bytes: -1"),
        (
            '{"memory_bytes": 8, "available_bytes": 8, "gpus": [{"name": "x"}]}',
            "gpus.0.total_bytes",
        ),
    ],
)
def test_a_bad_machine_file_names_its_field(tmp_path, text, cause):
    (path := tmp_path / "m.json").write_text(text)
    with pytest.raises(BadValue, match=cause):
        read_machine(path)
