"""How many layers each of several GPUs takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from elbowroom.buffers import BufferKind, bytes_by_kind
from elbowroom.planning.footprint import LoadConfig
from elbowroom.planning.plan import CheckedConfig


def split_layers(layers: int, vram: Sequence[int]) -> tuple[int, ...]:
    """Whole layers in proportion to each GPU's VRAM."""
    weights = vram if any(vram) else [1] * len(vram)
    edges = [
        round(layers * sum(weights[:end]) / (sum(weights) or 1)) for end in range(len(vram) + 1)
    ]
    return tuple(high - low for low, high in pairwise(edges))


def balanced(checked: CheckedConfig, check: Callable[[LoadConfig], CheckedConfig]) -> CheckedConfig:
    """Layers differ in size, so move them off an overfull GPU for as long as that helps."""
    while not checked.fits_gpus and len(checked.config.split) > 1:
        spare = [pool.spare_bytes for pool in checked.pools[:-1]]
        fullest, emptiest = spare.index(min(spare)), spare.index(max(spare))
        split = list(checked.config.split)
        if min(spare) >= 0 or sum(spare) < 0:
            break
        held = bytes_by_kind(checked.pools[fullest].buffers)
        layer_bytes = (held[BufferKind.WEIGHTS] + held[BufferKind.KV_CACHE]) // split[fullest] + 1
        count = max(1, min(-min(spare), max(spare)) // layer_bytes)
        count = min(count, split[fullest])
        split[fullest] -= count
        split[emptiest] += count
        moved = check(replace(checked.config, split=tuple(split)))
        if _overflow(moved) >= _overflow(checked):
            break
        checked = moved
    return checked


def _overflow(checked: CheckedConfig) -> int:
    return sum(max(0, -pool.spare_bytes) for pool in checked.pools[:-1])
