"""A stretch of a device's memory whose content is known, and how it came to be wrong."""

from collections.abc import Callable

import numpy as np

from elbowroom.diagnostics.hardware_findings import Difference, Mismatch, Symptom
from elbowroom.llamacpp.graphs.patterns import Bytes
from elbowroom.llamacpp.graphs.tensors import Matrix

DIFFERENCES_KEPT = 8
_LINE = 64
_REWRITES = 3


class MemoryBlock:
    def __init__(self, matrix: Matrix, content: Callable[[int], Bytes], variant: int) -> None:
        self.matrix, self._content, self.variant = matrix, content, variant
        self._has_arrived = False  # it has been read back intact since it was written

    def write(self, variant: int) -> None:
        self.variant, self._has_arrived = variant, False
        self.matrix.write(self._content(variant))

    def inspect(self) -> Mismatch | None:
        """Damage is repaired, so that one fault is counted once."""
        expected, found = self._content(self.variant), self.matrix.read()
        if _same(expected, found):
            self._has_arrived = True
            return None
        is_wrong = expected != found
        places = _first_places(is_wrong)
        symptom = self._symptom(expected, found, places[0] // _LINE * _LINE)
        self.matrix.write(expected)
        self._has_arrived = _same(expected, self.matrix.read())
        return Mismatch(
            symptom,
            wrong=int(np.count_nonzero(is_wrong)),
            compared=expected.size,
            differences=tuple(Difference(at, int(expected[at]), int(found[at])) for at in places),
            flipped_bit=bool(np.bitwise_count(expected ^ found).max() == 1),
        )

    def _symptom(self, expected: Bytes, found: Bytes, start: int) -> Symptom:
        right, wrong = expected[start : start + _LINE], found[start : start + _LINE]

        def read() -> Bytes:
            return self.matrix.read(start, right.size)

        def stays_wrong() -> bool:
            self.matrix.write(right, start)
            return _same(read(), wrong)

        def arrives_elsewhere() -> bool:
            """A faulty link can damage the same bit each time, but does so at any address."""
            elsewhere = 0 if start else _LINE
            self.matrix.write(right, elsewhere)
            return _same(self.matrix.read(elsewhere, right.size), right)

        if not _same(read(), wrong):
            return Symptom.READ
        if all(stays_wrong() for _ in range(_REWRITES)) and arrives_elsewhere():
            return Symptom.STUCK
        return Symptom.CHANGED if self._has_arrived else Symptom.WRITTEN


def _same(one: Bytes, other: Bytes) -> bool:
    unit = np.uint8 if one.size % 8 else np.uint64
    return np.array_equal(one.view(unit), other.view(unit))


def _first_places(is_wrong: np.typing.NDArray[np.bool_]) -> list[int]:
    """Without listing them all, which could take eight times the block's memory."""
    places: list[int] = []
    start = 0
    while len(places) < DIFFERENCES_KEPT and is_wrong[start:].any():
        places.append(start + int(is_wrong[start:].argmax()))
        start = places[-1] + 1
    return places
