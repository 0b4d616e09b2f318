"""One device's memory, filled with weights and patterns, and one run of each trial on it."""

import time
from collections.abc import Iterator
from itertools import cycle

from elbowroom.devices.machine import Gpu
from elbowroom.diagnostics.hardware_findings import CheckRun, DeviceTest
from elbowroom.llamacpp.graphs.patterns import Patterns
from elbowroom.llamacpp.graphs.tensors import Matrix, NoRoom, Processor
from elbowroom.sizes import KIB, MIB
from elbowroom.worker.check.blocks import MemoryBlock
from elbowroom.worker.check.matmul import MatmulTests
from elbowroom.worker.check.matmul_shapes import shapes

# Memory is filled in rounds: a matrix of each shape, and pages that add up to one more.
_PAGES_IN_ROUND = 4
_MATRICES_IN_ROUND = 8
_LEAST_MATRICES = 32
_PAGE_VARIANTS = 1001  # apart, so that no two pages hold the same noise
_BATCHES = (DeviceTest.F16_BATCH, DeviceTest.Q8_0_BATCH)
_TABLES_BYTES = 20 * MIB  # the distinct columns, the kernels' code and the threads' stacks
_COPIES = 6  # of one matrix, while a mismatch is looked into


def _effort(device: Gpu) -> tuple[int, int, int]:
    """A matrix's bytes, a batch's tokens, and the products between two readings under load."""
    if device.backend == "cpu" or device.name.startswith("llvmpipe"):  # Vulkan in software
        return 2 * MIB, 16, 1
    if device.remote:
        return 2 * MIB, 16, 4
    # A GPU is near idle unless it gets long batches, and many of them.
    return (8 * MIB, 64, 32) if device.unified else (16 * MIB, 256, 64)


def working_bytes(device: Gpu) -> int:
    return _TABLES_BYTES + _COPIES * _effort(device)[0]


class Bench:
    def __init__(self, processor: Processor, device: Gpu, size: int) -> None:
        usual, batch, self._burst = _effort(device)
        share = min(usual, size // _LEAST_MATRICES, (device.max_buffer_bytes or size) // 2)
        batch = max(16, batch * share // usual // 16 * 16)
        self._processor = processor
        # The rest is for activations, results and the fresh weights.
        self._rounds = size // (share * _MATRICES_IN_ROUND) - 1
        self._page_bytes = share // _PAGES_IN_ROUND // KIB * KIB
        self._patterns = Patterns(self._page_bytes)
        every = {
            trial: MatmulTests(
                processor, shape, self._page_bytes if trial is DeviceTest.FRESH else share
            )
            for trial, shape in shapes(batch).items()
        }
        self._products = {trial: each for trial, each in every.items() if each.is_supported}
        self._heavy = cycle([self._products[t] for t in _BATCHES if t in self._products])
        self._pages: list[MemoryBlock] = []
        self._blocks: list[MemoryBlock] = []
        # These first look at their lists once they are full.
        self._to_rewrite, self._to_reread = cycle(self._pages), cycle(self._blocks)

    @property
    def weight_bytes(self) -> int:
        return sum(b.matrix.size for each in self._products.values() for b in each.matrices)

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

    def run(self, trial: DeviceTest) -> CheckRun | None:
        """None if the device lacks the operation."""
        if trial in (DeviceTest.TRANSFER, DeviceTest.STORAGE):
            block = next(self._to_rewrite if trial is DeviceTest.TRANSFER else self._to_reread)
            if trial is DeviceTest.TRANSFER:
                block.write(block.variant + 1)
            return CheckRun(trial, block.inspect(), block.matrix.size)
        is_together = trial is DeviceTest.TOGETHER
        products = next(self._heavy, None) if is_together else self._products.get(trial)
        if products is None:
            return None
        if trial is DeviceTest.FRESH:
            (weights,) = products.matrices
            weights.write(weights.variant + 1)
        mismatch, multiplied = products.run(self._burst if is_together else 1)
        if trial is DeviceTest.FRESH and not mismatch:
            mismatch = weights.inspect()  # a scale's lowest bits are too slight for a product
        return CheckRun(trial, mismatch, multiplied_bytes=multiplied)

    def _round(self, is_first: bool) -> Iterator[MemoryBlock]:
        for trial, products in self._products.items():
            if is_first:
                yield products.place_activations()
            if is_first or trial is not DeviceTest.FRESH:
                yield products.add_matrix()
        for _ in range(_PAGES_IN_ROUND):
            matrix = Matrix("F32", self._page_bytes // 4, 1)
            self._processor.place(matrix)
            page = MemoryBlock(matrix, self._patterns.pattern, len(self._pages) * _PAGE_VARIANTS)
            self._pages.append(page)
            yield page
