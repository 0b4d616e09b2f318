"""Find where a fit begins or ends in few dry runs."""

import math
from collections.abc import Callable

_GUESSES = 5


def first_passing(end: int, probe: Callable[[int], tuple[bool, int]]) -> int:
    """The first index below `end` that passes, else `end`. All after it must pass too.

    A probe also gives its spare bytes. They are nearly a straight line, so two probes point at
    where it crosses zero; if that keeps missing, halving takes over.
    """
    low, high = -1, end
    seen: list[tuple[int, int]] = []
    while high - low > 1:
        index = (low + high) // 2 if seen else 0
        if 2 <= len(seen) < 2 + _GUESSES and seen[-1][1] != seen[-2][1]:
            (a, spare_a), (b, spare_b) = seen[-2:]
            crossing = math.ceil(b - spare_b * (b - a) / (spare_b - spare_a))
            index = min(max(crossing, low + 1), high - 1)
        passes, spare = probe(index)
        seen.append((index, spare))
        low, high = (low, index) if passes else (index, high)
    return high
