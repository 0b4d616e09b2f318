"""The memory limit of a Linux container or service (cgroup v1 and v2)."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from elbowroom.devices.sysfs import text


@dataclass(frozen=True)
class _Files:
    mount: str
    limits: tuple[str, ...]
    usage: str
    reclaimable: tuple[str, ...]


# Above memory.high the kernel throttles a process until it seems frozen.
_V2 = _Files("", ("memory.max", "memory.high"), "memory.current", ("inactive_file", "active_file"))
_V1 = _Files(
    "memory",
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_inactive_file", "total_active_file"),
)
_UNLIMITED = 2**60


def cgroup_available_bytes(root: Path = Path("/")) -> int | None:
    """Bytes that this process's groups still allow, or None if none has a limit."""
    amounts = (_available(folder, files) for folder, files in _groups(root))
    return min((left for left in amounts if left is not None), default=None)


def _groups(root: Path) -> Iterator[tuple[Path, _Files]]:
    for line in text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files = _V1 if controllers else _V2
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            yield root / "sys/fs/cgroup" / files.mount / folder, files


def _available(folder: Path, files: _Files) -> int | None:
    texts = (text(folder / name) for name in files.limits)
    limit = min((int(amount) for amount in texts if amount.isdigit()), default=_UNLIMITED)
    if limit >= _UNLIMITED:
        return None
    statistics = dict(line.split() for line in text(folder / "memory.stat").splitlines())
    reclaimable = sum(int(statistics.get(name, 0)) for name in files.reclaimable)
    return max(0, limit - int(text(folder / files.usage) or 0) + reclaimable)
