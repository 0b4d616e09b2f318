"""What verifying a draft costs on this machine, for speculative decoding.

Measured once, when first needed, and then kept. A seeded reply goes by fixed costs instead: other
timings would give other batches, which round differently.
"""

import math
import time
from bisect import bisect
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from elbowroom.errors import UserError
from elbowroom.llamacpp.context import MOST_OUTPUTS
from elbowroom.llamacpp.model import outputs
from elbowroom.models.library.identity import content_key
from elbowroom.paths import cache_folder
from elbowroom.planning.footprint import LoadConfig
from elbowroom.progress import Cancel
from elbowroom.storage import read_versioned, reading_cache, write_versioned
from elbowroom.worker.inference.kv_cache import KvCache

_VERSION = 1
_FIXED = {1: 1.0, 2: 1.5, 4: 2.0, 8: 3.0, 12: 4.0, MOST_OUTPUTS: 5.0}
_DEPTHS = (1024, 4096, 16384)  # attention's share of the cost grows with the depth
_TIME_FOR_REPEATS_S = 0.1


class BatchCosts:
    def __init__(self, model: Path, config: LoadConfig, kv_cache: KvCache) -> None:
        self._kv_cache = kv_cache
        self._sizes = [size for size in _FIXED if size <= outputs(config)]
        self.fixed = {size: _FIXED[size] for size in self._sizes}
        kernels = kv_cache.kernels and kv_cache.kernels.level.name
        self._key = content_key(model, replace(config, context=0), kernels)
        self._by_depth: dict[int, dict[int, float]] = {}

    def here(self, cancel: Cancel) -> dict[int, float]:
        """By batch size, in single tokens. The context must have room for the largest batch."""
        depth = bisect(_DEPTHS, len(self._kv_cache.tokens))
        if depth not in self._by_depth:
            path = cache_folder() / "batch-costs" / f"{self._key}-{depth}.json"
            if not (costs := self._read(path)):
                costs = self._measure(cancel)
                with suppress(UserError):
                    write_versioned(path, _VERSION, {str(size): costs[size] for size in costs})
            self._by_depth[depth] = costs
        return self._by_depth[depth]

    def _read(self, path: Path) -> dict[int, float] | None:
        with reading_cache(path):
            stored = read_versioned(path, _VERSION) or {}
            return {size: max(1.0, float(stored[str(size)])) for size in self._sizes}
        return None

    def _measure(self, cancel: Cancel) -> dict[int, float]:
        kv_cache, started = self._kv_cache, time.perf_counter()
        seconds = dict.fromkeys(self._sizes, math.inf)
        for _ in range(3):
            # The largest comes twice, as it first enlarges the output buffer. So does a single
            # token, as a reply reuses that graph.
            for size in (self._sizes[-1], *reversed(self._sizes), 1):
                cancel.check()
                before = time.perf_counter()
                kv_cache.extend((kv_cache.tokens[-size:] * size)[:size], cancel)
                kv_cache.logits()
                seconds[size] = min(seconds[size], time.perf_counter() - before)
                kv_cache.take_back(size)
            if time.perf_counter() - started > _TIME_FOR_REPEATS_S:
                break
        return {size: max(1.0, round(taken / seconds[1], 2)) for size, taken in seconds.items()}
