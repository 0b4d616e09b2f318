"""Fill one device's memory with weights and patterns, and run the hardware tests on it."""

import time
from collections.abc import Iterator
from itertools import cycle

from elbowroom.devices.machine import Gpu
from elbowroom.diagnostics.hardware_findings import CheckRun, DeviceTest
from elbowroom.llamacpp.graphs.patterns import Patterns
from elbowroom.llamacpp.graphs.tensors import DeviceBackend, Matrix, NoRoom
from elbowroom.sizes import KIB, MIB
from elbowroom.worker.check.blocks import MemoryBlock
from elbowroom.worker.check.matmul import MatmulTests, shapes

# Memory is filled in rounds: a matrix of each shape, and pages that add up to one more.
_PAGES_IN_ROUND = 4
_MATRICES_IN_ROUND = 8
_LEAST_MATRICES = 32
_PAGE_VARIANTS = 1001  # apart, so that no two pages hold the same noise
_BATCHES = (DeviceTest.F16_BATCH, DeviceTest.Q8_0_BATCH)
_TABLES_BYTES = 20 * MIB  # the distinct columns, the kernels' code and the threads' stacks
_COPIES = 6  # of one matrix, while a mismatch is looked into


def _effort(device: Gpu) -> tuple[int, int, int]:
    """A matrix's bytes, a batch's tokens, and the matmuls between two readings under load."""
    if device.backend == "cpu" or device.name.startswith("llvmpipe"):  # Vulkan in software
        return 2 * MIB, 16, 1
    if device.remote:
        return 2 * MIB, 16, 4
    # A GPU is near idle unless it gets long batches, and many of them.
    return (8 * MIB, 64, 32) if device.unified else (16 * MIB, 256, 64)


def working_bytes(device: Gpu) -> int:
    return _TABLES_BYTES + _COPIES * _effort(device)[0]


class DeviceBench:
    def __init__(self, backend: DeviceBackend, device: Gpu, size: int) -> None:
        usual, batch, self._burst = _effort(device)
        matrix_bytes = min(usual, size // _LEAST_MATRICES, (device.max_buffer_bytes or size) // 2)
        batch = max(16, batch * matrix_bytes // usual // 16 * 16)
        self._backend = backend
        # The rest is for activations, results and the fresh weights.
        self._rounds = size // (matrix_bytes * _MATRICES_IN_ROUND) - 1
        self._page_bytes = matrix_bytes // _PAGES_IN_ROUND // KIB * KIB
        self._patterns = Patterns(self._page_bytes)
        every = {
            test: MatmulTests(
                backend, shape, self._page_bytes if test is DeviceTest.FRESH else matrix_bytes
            )
            for test, shape in shapes(batch).items()
        }
        self._matmuls = {test: each for test, each in every.items() if each.is_supported}
        self._heavy = cycle([self._matmuls[t] for t in _BATCHES if t in self._matmuls])
        self._pages: list[MemoryBlock] = []
        self._blocks: list[MemoryBlock] = []
        # These first look at their lists once they are full.
        self._to_rewrite, self._to_reread = cycle(self._pages), cycle(self._blocks)

    @property
    def weight_bytes(self) -> int:
        return sum(b.matrix.size for each in self._matmuls.values() for b in each.matrices)

    def fill(self, seconds: float) -> Iterator[CheckRun]:
        deadline = time.monotonic() + seconds
        for number in range(self._rounds):
            try:
                for block in self._round(is_first=not number):
                    self._blocks.append(block)
                    block.write(block.variant)
                    yield CheckRun(DeviceTest.LOADING, block.inspect(), block.matrix.size)
            except NoRoom:
                if not number:
                    raise
                return
            if time.monotonic() > deadline:
                return

    def run(self, test: DeviceTest) -> CheckRun | None:
        """None if the device lacks the operation."""
        if test in (DeviceTest.TRANSFER, DeviceTest.STORAGE):
            block = next(self._to_rewrite if test is DeviceTest.TRANSFER else self._to_reread)
            if test is DeviceTest.TRANSFER:
                block.write(block.variant + 1)
            return CheckRun(test, block.inspect(), block.matrix.size)
        is_together = test is DeviceTest.TOGETHER
        matmuls = next(self._heavy, None) if is_together else self._matmuls.get(test)
        if matmuls is None:
            return None
        if test is DeviceTest.FRESH:
            (weights,) = matmuls.matrices
            weights.write(weights.variant + 1)
        mismatch, multiplied = matmuls.run(self._burst if is_together else 1)
        if test is DeviceTest.FRESH and not mismatch:
            mismatch = weights.inspect()  # a scale's lowest bits are too slight for a matmul
        return CheckRun(test, mismatch, multiplied_bytes=multiplied)

    def _round(self, is_first: bool) -> Iterator[MemoryBlock]:
        for test, matmuls in self._matmuls.items():
            if is_first:
                yield matmuls.place_activations()
            if is_first or test is not DeviceTest.FRESH:
                yield matmuls.add_matrix()
        for _ in range(_PAGES_IN_ROUND):
            matrix = Matrix("F32", self._page_bytes // 4, 1)
            self._backend.place(matrix)
            page = MemoryBlock(matrix, self._patterns.pattern, len(self._pages) * _PAGE_VARIANTS)
            self._pages.append(page)
            yield page
