"""Linux's NUMA nodes: what sysfs says of them, and which hold a process's pages."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from elbowroom.devices.sysfs import numbers, text
from elbowroom.sizes import KIB

_NODES = "sys/devices/system/node"
_AMOUNT = re.compile(r"(\S+):\s+(\d+) kB")
_FREE = ("MemFree", "Active(file)", "Inactive(file)", "SReclaimable")
_PAGES = re.compile(r" N(\d+)=(\d+)")
_PAGE_SIZE = re.compile(r" kernelpagesize_kB=(\d+)$")


@dataclass(frozen=True)
class Node:
    number: int
    cpus: tuple[int, ...]
    total_bytes: int
    free_bytes: int  # with the file cache, which can be dropped
    distances: dict[int, int]
    firmware_bytes_per_s: int | None
    side_cache_bytes: int  # faster memory that the hardware manages in front of it


def read_nodes(root: Path = Path("/")) -> list[Node]:
    """None on a system without NUMA."""
    online = numbers(text(root / _NODES / "online"))
    return [_node(root / _NODES, number, online) for number in online]


def resident_by_node(pid: int, root: Path = Path("/")) -> Counter[int]:
    """In bytes. The kernel walks every page for this, so it is not for a tight loop."""
    found = Counter[int]()
    for line in text(root / f"proc/{pid}/numa_maps").splitlines():
        if size := _PAGE_SIZE.search(line):
            for node, pages in _PAGES.findall(line):
                found[int(node)] += int(pages) * int(size[1]) * KIB
    return found


def inherited_policy(root: Path = Path("/")) -> str:
    """What `numactl` or a service manager has set for this process; empty if nothing."""
    try:
        with (root / "proc/self/numa_maps").open(errors="replace") as maps:
            policy = re.match(r"\S+ ([a-z ()]+(=[a-z|]+)?:[\d,-]+)", maps.readline())
    except OSError:
        return ""
    return policy[1] if policy else ""


def _node(nodes: Path, number: int, online: tuple[int, ...]) -> Node:
    folder = nodes / f"node{number}"
    amounts = {name: int(kib) * KIB for name, kib in _AMOUNT.findall(text(folder / "meminfo"))}
    total = amounts.get("MemTotal", 0)
    # access0 is from the nearest initiator of any kind, which may be an accelerator.
    access = ["access1"] if text(nodes / "has_generic_initiator") else ["access1", "access0"]
    stated = (int(text(folder / name / "initiators/read_bandwidth") or 0) for name in access)
    return Node(
        number,
        numbers(text(folder / "cpulist")),
        total,
        min(total, sum(amounts.get(name, 0) for name in _FREE)),
        dict(zip(online, map(int, text(folder / "distance").split()), strict=False)),
        next((megabytes * 10**6 for megabytes in stated if megabytes), None),
        int(text(folder / "memory_side_cache/index1/size") or 0),
    )
