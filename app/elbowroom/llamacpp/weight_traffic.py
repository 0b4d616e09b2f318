"""The weights that one token reads, told from the names that all architectures share."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from elbowroom.buffers import CPU
from elbowroom.planning.footprint import LoadConfig, WeightTraffic

_BLOCK = re.compile(r"blk\.(\d{1,4})\.")
_TABLE = re.compile(r"_embd\.|^token_types\.|\.embed_tokens\.")  # a token looks up one row
_EXPERTS = re.compile(r"_(ch)?exps\.")
_OUTPUT_LAYER = -1


@dataclass(frozen=True)
class WeightMatrix:
    name: str
    type: str
    bytes: int


class WeightsRead:
    def __init__(self, matrices: Iterable[WeightMatrix], blocks: int, expert_share: float) -> None:
        """Blocks beyond `blocks` predict further tokens, and are not run."""
        by_name = {matrix.name: matrix for matrix in matrices}
        if table := by_name.get("token_embd.weight"):  # a small model's is its output too
            by_name.setdefault("output.weight", table)
        self._bytes = Counter[tuple[int, bool, str]]()
        for name, matrix in by_name.items():
            layer = int(block[1]) if (block := _BLOCK.match(name)) else _OUTPUT_LAYER
            if layer < blocks and not _TABLE.search(name):
                is_expert = bool(block and _EXPERTS.search(name))
                size = matrix.bytes * expert_share if is_expert else matrix.bytes
                self._bytes[layer, is_expert, matrix.type] += round(size)

    def under(self, config: LoadConfig, layers: int) -> tuple[WeightTraffic, ...]:
        devices, totals = config.layer_devices(layers), Counter[tuple[str, str]]()
        for (layer, is_expert, kind), size in self._bytes.items():
            device = CPU if is_expert and layer < config.cpu_experts else devices[layer]
            totals[device, kind] += size
        return tuple(WeightTraffic(*key, size) for key, size in sorted(totals.items()) if size)
