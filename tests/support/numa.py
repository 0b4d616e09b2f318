"""The files that Linux shows on machines with several kinds of memory, and a worker's pages."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from elbowroom.devices.machine import Machine
from elbowroom.devices.numa_tiers import with_tiers
from elbowroom.sizes import GIB, KIB

XEON = "Intel(R) Xeon(R) Platinum 8480+"
XEON_MAX = "Intel(R) Xeon(R) CPU Max 9480"


@dataclass(frozen=True)
class Node:
    gib: float
    socket: int = 0
    cores: int = 0
    cluster: int = 0  # the sub-NUMA cluster that it is, or hangs on
    megabytes_per_s: int | None = None
    cache_gib: int = 0
    further: int = 3  # than the memory of its cluster, if it has no processors


def two_sockets(**more):
    return [Node(256, socket, 56, **more) for socket in range(2)]


def xeon_max_flat(clusters=1):
    places = [(socket, cluster) for socket in range(2) for cluster in range(clusters)]
    main = [Node(256 / clusters, s, 56 // clusters, c, 262100 // clusters) for s, c in places]
    return main + [Node(64 / clusters, s, 0, c, 1048500 // clusters) for s, c in places]


def tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def detected(root, nodes, processor=XEON, cpus=None, mems=None, extra=None):
    """Each core has two threads. Three quarters of each node are free or cached files."""
    cores = sum(node.cores for node in nodes)
    files = {
        "proc/cpuinfo": f"processor\t: 0\nmodel name\t: {processor}",
        "proc/self/status": f"Name:\tpython\nCpus_allowed_list:\t{cpus or f'0-{2 * cores - 1}'}\n"
        f"Mems_allowed_list:\t{mems or f'0-{len(nodes) - 1}'}",
        "sys/devices/system/node/online": f"0-{len(nodes) - 1}" if len(nodes) > 1 else "0",
    }
    first = 0
    for number, node in enumerate(nodes):
        own = range(first, first := first + node.cores)
        files |= _node_files(number, node, nodes, own, cores)
        for core in own:
            for thread in (core, core + cores):
                topology = f"sys/devices/system/cpu/cpu{thread}/topology"
                files[f"{topology}/thread_siblings_list"] = f"{core},{core + cores}"
                if thread == own[0]:
                    files[f"{topology}/physical_package_id"] = node.socket
    total = int(sum(node.gib for node in nodes) * GIB)
    return with_tiers(Machine(total, total * 3 // 4), tree(root, files | (extra or {})))


def pages(pid):
    """Bytes by policy and node, read without the product's own parser."""
    found = Counter()
    for line in Path(f"/proc/{pid}/numa_maps").read_text().splitlines():
        _, policy, *words = line.split()
        counts = dict(word.split("=", 1) for word in words if "=" in word)
        for name, count in counts.items():
            if name[0] == "N":
                found[policy, int(name[1:])] += int(count) * int(counts["kernelpagesize_kB"]) * KIB
    return found


def _node_files(number, node, nodes, own, cores):
    kib = int(node.gib * GIB) // KIB
    amounts = {"MemTotal": kib, "MemFree": kib // 2, "MemUsed": kib // 2, "Active(anon)": kib // 4}
    amounts |= {"Active(file)": kib // 8, "Inactive(file)": kib // 8, "SReclaimable": 0}
    files = {
        "cpulist": f"{own[0]}-{own[-1]},{own[0] + cores}-{own[-1] + cores}" if own else "",
        "distance": " ".join(str(_distance(node, other)) for other in nodes),
        "meminfo": "\n".join(f"Node {number} {k}: {v:>14} kB" for k, v in amounts.items())
        + f"\nNode {number} HugePages_Total:     0",
    }
    if node.megabytes_per_s is not None:
        for access in ("access0", "access1"):
            files[f"{access}/initiators/read_bandwidth"] = node.megabytes_per_s
    if node.cache_gib:
        files["memory_side_cache/index1/size"] = node.cache_gib * GIB
    return {f"sys/devices/system/node/node{number}/{name}": text for name, text in files.items()}


def _distance(one, other):
    if one is other:
        return 10
    base = 21 if one.socket != other.socket else 11 if one.cluster != other.cluster else 10
    return base + sum(node.further for node in (one, other) if not node.cores)
