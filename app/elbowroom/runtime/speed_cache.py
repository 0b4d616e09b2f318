"""Timings of this machine's devices, kept so that each is seldom taken."""

import hashlib
import math
import platform
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from elbowroom import __version__
from elbowroom.devices.machine import Machine, Speed
from elbowroom.errors import UserError
from elbowroom.ipc.protocol import TimeDevice
from elbowroom.paths import cache_folder
from elbowroom.storage import read_versioned, reading_cache, write_versioned

_VERSION = 1
_DISTURBED_LIFE_S = 60
_LIFE_S = 7 * 24 * 3600  # a laptop may have been on its battery, or a GPU in other use


@dataclass(frozen=True)
class Timing:
    """One request on one machine, and the file that keeps its answer."""

    request: TimeDevice
    path: Path

    @classmethod
    def of(cls, request: TimeDevice, machine: Machine) -> "Timing":
        gpu = None if request.gpu is None else machine.gpus[request.gpu]
        placement = request.placement
        facts = (
            (__version__, platform.node(), machine.memory_bytes, gpu and (gpu.name, gpu.backend)),
            (request.gpu, request.threads, request.bytes, request.huge_pages, request.repacks),
            ([room.nodes for room in placement.budgets], placement.cpus, request.kernels),
        )
        key = hashlib.sha256(ascii(facts).encode()).hexdigest()[:20]
        return cls(request, _folder() / f"{key}.json")

    def kept(self, must_be_fresh: bool = False) -> Speed | None:
        speed, age_s = self._read()
        if not (speed and speed.by_type.keys() >= set(self.request.types)):
            return None
        life_s = _DISTURBED_LIFE_S if speed.disturbed else _LIFE_S
        return speed if 0 <= age_s < life_s or not must_be_fresh else None

    def widened(self) -> TimeDevice:
        """With the types that other models have asked for, so that they do not take turns."""
        earlier, _ = self._read()
        types = {*self.request.types, *(earlier.by_type if earlier else ())}
        return replace(self.request, types=tuple(sorted(types)))

    def keep(self, speed: Speed) -> Speed:
        """A disturbed timing can only be too slow, so it never lowers an earlier one."""
        earlier, _ = self._read()
        if earlier and speed.disturbed:
            rates = {t: max(rate, earlier.by_type.get(t, 0)) for t, rate in speed.by_type.items()}
            speed = Speed(max(rates.values()), min(speed.layer_s, earlier.layer_s), rates, True)
        with suppress(UserError):
            write_versioned(self.path, _VERSION, asdict(speed) | {"time": time.time()})
        return speed

    def _read(self) -> tuple[Speed | None, float]:
        with reading_cache(self.path):
            if (stored := read_versioned(self.path, _VERSION)) is None:
                return None, 0
            rates = {name: _positive(rate) for name, rate in stored["by_type"].items()}
            layer_s, is_disturbed = _positive(stored["layer_s"]), bool(stored["disturbed"])
            speed = Speed(_positive(stored["bytes_per_s"]), layer_s, rates, is_disturbed)
            return speed, time.time() - stored["time"]
        return None, 0


def forget_timings() -> None:
    shutil.rmtree(_folder(), ignore_errors=True)


def _folder() -> Path:
    return cache_folder() / "speeds"


def _positive(number: float) -> float:
    if not 0 < number < math.inf:
        raise ValueError(number)
    return number
