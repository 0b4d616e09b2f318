"""Matmul of quantised weights and a batch of inputs, as a custom operation of ggml.

The engine reads or unpacks the weights again for every one to four tokens. Here a run of weights is
unpacked once for a group of up to 16, so checking a draft costs little more than one token. As in
the engine, inputs are first rounded to 8 bits. A job is one group against some tiles of rows.
"""

from functools import reduce
from operator import add

from elbowroom.llamacpp.kernels import abi
from elbowroom.llamacpp.kernels.abi import ENTRY_BYTES, GROUP, LINE, RUN, Level
from kernels.formats import INTERLEAVED, PACKINGS, Packing, Part
from kernels.operation import Operand, Operation
from kernels.program import BYTE, FLOAT, INT, INT32, Value, Variable
from kernels.simd import ROUNDER, avx2_dot, folded, joined, vnni_dot

# An entry. After the run's numbers come its scale, and minus the sums of all and of each half.
_SCALE, _SUM, _HALF_SUMS = RUN, RUN + 4, RUN + 8
_SMALLEST = 1e-30  # keeps the division finite for a run of zeros


class Matmul(Operation):
    def __init__(self, level: Level) -> None:
        super().__init__(level)
        self.weights, self.inputs = Operand(self.source(0)), Operand(self.source(1))
        self.packing = self.weights.type * 2 + self.parameter("is_repacked", INT32)
        self.dot = vnni_dot if level.has_vnni else avx2_dot
        self.sums = self.work + self.thread * abi.THREAD_BYTES
        self.entries = self.sums + abi.SUMS_BYTES

    def describe(self) -> None:
        program, (_, *counts) = self.program, self.inputs.shape
        tokens, tiles = reduce(Value.__mul__, counts), self.weights.shape[1] // self.lanes
        groups = (tokens + (GROUP - 1)) // GROUP
        splits = (self.threads * abi.JOBS_FOR_A_THREAD - 1) // groups.at_least(1) + 1
        rounded_group = Variable(program.constant(INT, -1))
        with self.each_job(groups * splits) as job:
            group, split = job // splits, job % splits
            first = tokens * group // groups
            count = tokens * (group + 1) // groups - first
            with program.when(rounded_group.value.compared("!=", group)):
                rounded_group.value = group
                self._round(first, count)
            with program.loop(tiles * (split + 1) // splits, tiles * split // splits) as tile:
                with program.loop(count) as n:
                    (self.sums + n * self.width).store(self.zeros)
                for (kind, is_repacked), packing in PACKINGS.items():
                    with program.when(self.packing.compared("==", 2 * kind + is_repacked)):
                        self._multiply(packing, INTERLEAVED if is_repacked else 1, tile, count)
                with program.loop(count) as n:
                    sums = (self.sums + n * self.width).load(self.floats)
                    (self.out.at(first + n) + tile * self.width).store(sums)

    def _round(self, first: Value, count: Value) -> None:
        length, rows, planes, _ = self.inputs.shape
        with self.program.loop(count) as n:
            token = first + n
            row = self.inputs.at(token % rows, token // rows % planes, token // (rows * planes))
            with self.program.loop(length // RUN) as run:
                entry = self.entries + (run * count + n) * ENTRY_BYTES
                self._round_run(row + run * (4 * RUN), entry)

    def _round_run(self, source: Value, entry: Value) -> None:
        values = [(source + at).load(self.floats) for at in range(0, 4 * RUN, self.width)]
        # Compared as integers, a NaN is the largest, and so reaches the result.
        sizes = [value.each_as("bitcast", INT32) & 0x7FFFFFFF for value in values]
        largest = folded(reduce(Value.at_least, sizes), self.lanes, Value.at_least)
        scale = largest.each_as("bitcast", FLOAT) * (1 / 127)
        inverse = scale.like(1) / scale.at_least(_SMALLEST)
        shifted = [value.times_plus(inverse, ROUNDER) for value in values]
        entry.store(joined(shifted).each_as("bitcast", INT32).each_as("trunc", BYTE))
        (entry + _SCALE).store(scale.lane(0))
        negated, half = [value.like(ROUNDER) - value for value in shifted], len(values) // 2
        low, high = (
            folded(reduce(add, part), self.lanes, add).lane(0)
            for part in (negated[:half], negated[half:])
        )
        for offset, total in ((_SUM, low + high), (_HALF_SUMS, low), (_HALF_SUMS + 4, high)):
            (entry + offset).store(total)

    def _multiply(self, packing: Packing, together: int, tile: Value, count: Value) -> None:
        stride, start = self.weights.strides[1], self.weights.at(tile * self.lanes)
        entry, tile_step = Variable(self.entries), packing.size * self.lanes
        sums_end = self.sums + count * self.width
        with self.program.loop(self.weights.shape[0] // packing.length) as block:
            at = start + block * (packing.size * together)
            rows = [at + stride * row for row in range(0, self.lanes, together)]
            # The next tile is fetched in the order in which it lies, a share with each run.
            ahead = start + stride * self.lanes + block * tile_step
            share = tile_step * RUN // packing.length
            for run, parts in enumerate(packing.runs(rows)):
                for offset in range(0, share, LINE):
                    (ahead + (run * share + offset)).prefetch(cache=1)
                with self.program.loop(sums_end, self.sums, self.width) as sums:
                    self._add_run(parts, entry.value, sums)
                    entry.value += ENTRY_BYTES

    def _add_run(self, parts: list[Part], entry: Value, sums: Value) -> None:
        def spread(offset: int, type_: object) -> Value:
            return (entry + offset).load(type_).spread(self.lanes)

        total = None
        for n, part in enumerate(parts):
            size = 4 * len(part.numbers)
            inputs = [spread(at, INT32) for at in range(n * size, (n + 1) * size, 4)]
            product = self.dot(part.numbers, inputs, part.bits).each_as("sitofp", FLOAT)
            input_sum = spread(_SUM if size == RUN else _HALF_SUMS + 4 * n, FLOAT)
            rest = part.least.times_plus(input_sum, total) if total else part.least * input_sum
            total = product.times_plus(part.scale, rest)
        sums.store(spread(_SCALE, FLOAT).times_plus(total, sums.load(self.floats)))
