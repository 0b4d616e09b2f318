"""Compare the logits of one prompt, read again and again, bit for bit."""

import hashlib
from collections import Counter

import numpy as np

from elbowroom.hardware_check.results import LogitsResult

_ROUNDING_CORRELATION = 0.999


class Logits:
    """All readings must be of one layout: any other rounds in its own way."""

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._first = b""
        self._loads: dict[int, Counter[bytes]] = {}
        self._largest, self._lowest = 0.0, 1.0

    def add(self, load: int, logits: bytes) -> LogitsResult:
        self._first = self._first or logits
        self._loads.setdefault(load, Counter())[hashlib.sha256(logits).digest()] += 1
        if logits != self._first:
            largest, correlation = compare(self._first, logits)
            self._largest = max(self._largest, largest)
            self._lowest = min(self._lowest, correlation)
        seen = sum(self._loads.values(), Counter[bytes]())
        differing = seen.total() - max(seen.values())
        # Sums in no fixed order differ slightly every time. A fault spares some runs, or is gross.
        is_ever_new = len(seen) > 1 and len(seen) == seen.total()
        is_rounding = self._on_gpu and is_ever_new and self._lowest >= _ROUNDING_CORRELATION
        by_load = all(len(load) == 1 and load.total() > 1 for load in self._loads.values())
        return LogitsResult(
            seen.total(),
            len(self._loads),
            differing,
            self._largest,
            self._lowest,
            is_rounding,
            by_load and bool(differing),
        )


def compare(first: bytes, second: bytes) -> tuple[float, float]:
    """The largest difference, and the correlation."""
    one, other = (np.frombuffer(b, np.float32).astype(float) for b in (first, second))
    with np.errstate(all="ignore"):  # logits that are all alike have no correlation
        correlation = float(np.nan_to_num(np.corrcoef(one, other)[0, 1], nan=first == second))
    return float(np.abs(one - other).max()), correlation
