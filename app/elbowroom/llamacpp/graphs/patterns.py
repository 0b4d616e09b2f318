"""What the check puts in memory: patterns, and operands whose matmul no back end rounds.

Weights are small whole numbers with a scale of 1, and activations are ones, so a column's result
is the sum of its weights. Every partial sum stays under 2048, where f16 still holds each whole
number; so do TF32 and bf16 for the operands.

Against quantised weights, back ends quantise the activations too, with a scale of the largest
over 127, kept in f16. Plain ones would make that 1/127, which rounds. So the first of every 32
activations is 127, which makes the scale 1, and its weight is 0.
"""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

BLOCK = 32
ANCHOR = 127
_LARGEST_WEIGHT = 5
_DISTINCT_COLUMNS = 61  # a prime, so that a wrong address bit never finds an equal column
_NOISE_WORDS = 8191
_FIXED_PATTERNS = (0x00, 0xFF, 0x55, 0xAA)
_ONE = np.array([1], np.float16).view(np.uint8)
# Q4_K's scale and minimum, then eight scales of 1 and eight minimums of 8, six bits each.
_Q4_K_HEAD = np.array([*_ONE, *_ONE, *[1] * 4, *[8] * 4, *[0x81] * 4], np.uint8)


class Weights:
    """Matrices of any height, made again from a few columns whenever they are needed."""

    def __init__(self, kind: str, depth: int) -> None:
        shape = (_DISTINCT_COLUMNS, depth)
        random = np.random.default_rng(depth)
        self.values = random.integers(-_LARGEST_WEIGHT, _LARGEST_WEIGHT + 1, shape, np.int8)
        self._activations = np.ones(depth, np.float32)
        self.is_quantised = kind.startswith("Q")
        if self.is_quantised:
            self.values[:, ::BLOCK] = 0
            self._activations[::BLOCK] = ANCHOR
        self._columns = _encoded(kind, self.values).reshape(_DISTINCT_COLUMNS, -1)
        self._sums = self.values.sum(axis=1, dtype=np.float32)
        self.column_bytes: int = self._columns.shape[1]

    def activations(self, tokens: int) -> Bytes:
        return np.tile(self._activations, tokens).view(np.uint8)

    def matrix(self, columns: int, variant: int) -> Bytes:
        return self._columns[_order(columns, variant)].reshape(-1)

    def sums(self, columns: int, variant: int) -> NDArray[np.float32]:
        sums: NDArray[np.float32] = self._sums[_order(columns, variant)]
        return sums


class Patterns:
    def __init__(self, size: int) -> None:
        noise = np.random.default_rng(0).integers(2**64, size=_NOISE_WORDS, dtype=np.uint64)
        words = size // 8
        # With its address in every word, data from the wrong place never passes.
        self._noise = np.resize(noise, words) ^ np.arange(words, dtype=np.uint64)

    def pattern(self, variant: int) -> Bytes:
        """Noise alternates with plain bytes and with a walking one."""
        turn, is_plain = divmod(variant, 2)
        if not is_plain:
            noise: Bytes = (self._noise ^ self._noise[turn % self._noise.size]).view(np.uint8)
            return noise
        plain = (*_FIXED_PATTERNS, 1 << turn % 8)
        return np.full(self._noise.nbytes, plain[turn % len(plain)], np.uint8)


def _order(columns: int, variant: int) -> NDArray[np.intp]:
    stride = 1 + variant // _DISTINCT_COLUMNS % (_DISTINCT_COLUMNS - 1)
    return (np.arange(columns) * stride + variant % _DISTINCT_COLUMNS) % _DISTINCT_COLUMNS


def _encoded(kind: str, values: NDArray[np.int8]) -> Bytes:
    """Not by a quantiser, because it would choose scales of its own."""
    match kind:
        case "F32" | "F16":
            return values.astype(np.float32 if kind == "F32" else np.float16).view(np.uint8)
        case "Q8_0":
            return _headed(_ONE, values.view(np.uint8).reshape(-1, BLOCK))
        case "Q4_0":
            return _headed(_ONE, _nibbles(values, BLOCK // 2))
        case _:
            return _headed(_Q4_K_HEAD, _nibbles(values, BLOCK).reshape(-1, 4 * BLOCK))


def _nibbles(values: NDArray[np.int8], run: int) -> Bytes:
    """A run of weights fills the low halves of its bytes, and the next run the high halves."""
    halves = (values + 8).astype(np.uint8).reshape(-1, 2, run)
    return halves[:, 0] | halves[:, 1] << np.uint8(4)


def _headed(head: Bytes, blocks: Bytes) -> Bytes:
    return np.hstack([np.tile(head, (len(blocks), 1)), blocks])
