"""Flash attention over an f16 cache, as a custom operation of ggml.

The engine's kernel takes one query and one key at a time. Here a row is one token's query in one
head, and a tile of 4 rows that share their keys meets a block of 64 keys. A job is a group of tiles
of one key head, with every `splits`-th block; whichever job of a group ends last merges them.
A vector of scores holds the tile's rows one after another, each with `run` keys.
"""

import math
from operator import add

from elbowroom.llamacpp.kernels import abi
from elbowroom.llamacpp.kernels.abi import BLOCK, LINE, TILE, Level
from elbowroom.llamacpp.structures import Tensor
from kernels.operation import Operand, Operation
from kernels.program import FLOAT, HALF, INT, INT16, INT32, Value, Variable, vector
from kernels.simd import folded, joined, power_of_two, totals

_LOG2_E = math.log2(math.e)  # scores are kept as powers of two
_NO_SCORE = -1e30  # finite, so that a row with nothing in view yields no NaN
_HIDDEN = 0xFC00  # minus infinity
_ROWS = range(TILE)
# A tile's state. Its queries and then its sums follow, a vector of each row in turn.
_PEAK, _TOTAL, _MASKS, _QUERIES = range(0, abi.TILE_HEADER_BYTES + 1, LINE)


class Attention(Operation):
    def __init__(self, level: Level) -> None:
        super().__init__(level)
        self.run, self.sinks = self.lanes // TILE, self.source(4)
        self.q, self.k, self.v, self.mask = (Operand(self.source(n)) for n in range(4))
        self.scale = self.parameter("scale", FLOAT) * _LOG2_E
        self.splits, self.groups, self.group_rows, self.tile_bytes = (
            self.parameter(name, INT32).cast("zext", INT)
            for name in ("splits", "groups", "group_rows", "tile_bytes")
        )
        self.sharing = self.q.shape[2] // self.k.shape[2]
        self.rows = self.q.shape[1] * self.sharing
        self.sums_offset = self.k.shape[0] * (4 * TILE) + _QUERIES

    def describe(self) -> None:
        program, splits = self.program, self.splits
        with self.each_job(self.k.shape[2] * self.groups * splits) as job:
            unit, split = job // splits, job % splits
            # Later tokens see more keys, so they go first.
            head, group = unit % self.k.shape[2], self.groups - 1 - unit // self.k.shape[2]
            first = group * self.group_rows
            rows = first, (first + self.group_rows).at_most(self.rows)
            index = (unit * splits).where(splits.compared(">", 1), self.thread)
            slots = self.work + index * abi.SLOT_BYTES
            self._do_job(slots + split * abi.SLOT_BYTES, head, rows, split)
            with program.when(slots.count_up().compared("==", splits - 1)):
                slots.store(program.constant(INT, 0))
                with program.loop(rows[1], first, TILE) as row:
                    self._merge(self._tile(slots, row - first), head, row)

    def _do_job(self, slot: Value, head: Value, rows: tuple[Value, Value], split: Value) -> None:
        program, (first, last) = self.program, rows
        with program.loop(last, first, TILE) as row:
            self._begin(self._tile(slot, row - first), head, row, split)
        with (
            program.loop(self.k.shape[1], split * BLOCK, self.splits * BLOCK) as key,
            program.loop(last, first, TILE) as row,
        ):
            tile, scores = self._tile(slot, row - first), slot + LINE
            masks = [(tile + _MASKS + 8 * n).load(INT) + key * 2 for n in _ROWS]
            with program.when(self._sees_any(masks)):
                peak = self._score(tile, self.k.at(key, head), masks, scores)
                self._add_values(
                    tile, self.v.at(key, head), scores, self._weigh(tile, scores, peak)
                )

    def _tile(self, slot: Value, row: Value) -> Value:
        return slot + abi.SLOT_HEADER_BYTES + row // TILE * self.tile_bytes

    def _place(self, key_head: Value, row: Value) -> tuple[Value, Value]:
        """The token and the query head. The last row is repeated to fill its tile."""
        row = row.at_most(self.rows - 1)
        return row // self.sharing, key_head * self.sharing + row % self.sharing

    def _begin(self, tile: Value, key_head: Value, first_row: Value, split: Value) -> None:
        program = self.program
        (tile + _PEAK).store(self.zeros + _NO_SCORE)
        (tile + _TOTAL).store(self.zeros)
        with program.loop(TILE) as n:
            token, head = self._place(key_head, first_row + n)
            (tile + _MASKS + n * 8).store(self.mask.at(token))
            with program.loop(self.k.shape[0] * 4, 0, self.width) as at:
                query = (self.q.at(token, head) + at).load(self.floats)
                scaled = query * self.scale.spread(self.lanes)
                (tile + _QUERIES + at * TILE + n * self.width).store(scaled)
            # A sink is one more score, with no value.
            with program.when(self.sinks.compared("!=", 0)), program.when(split.compared("==", 0)):
                sink = ((self.sinks + Tensor.data.offset).load(INT) + head * 4).load(FLOAT)
                (tile + _PEAK + n * (4 * self.run)).store((sink * _LOG2_E).spread(self.run))
                (tile + _TOTAL + n * (4 * self.run)).store(sink.like(1))
        with program.loop(self.v.shape[0] * (4 * TILE), 0, self.width) as at:
            (tile + self.sums_offset + at).store(self.zeros)

    def _sees_any(self, masks: list[Value]) -> Value:
        first, *others = (mask.load(vector(INT16, BLOCK)) ^ _HIDDEN for mask in masks)
        for other in others:
            first |= other
        return first.compared("!=", 0).cast("bitcast", INT).compared("!=", 0)

    def _halves(self, address: Value) -> Value:
        return address.load(vector(HALF, self.lanes)).cast("fpext", self.floats)

    def _score(self, tile: Value, keys: Value, masks: list[Value], scores: Value) -> Value:
        """Gives each row's highest score so far."""
        program, run, stride = self.program, self.run, self.k.strides[1]
        peak = Variable((tile + _PEAK).load(self.floats))
        with program.loop(BLOCK, 0, run) as key:
            sums = [Variable(self.zeros) for _ in range(self.lanes)]
            with program.loop(self.k.shape[0] * 2, 0, self.width) as at:
                places = [keys + (key + n) * stride + at for n in range(run)]
                for place in places:
                    (place + stride * self.splits * BLOCK).prefetch(cache=2)
                for part in range(2):
                    parts = [self._halves(place + part * self.width // 2) for place in places]
                    for row in _ROWS:
                        offset = at * (2 * TILE) + (part * TILE + row) * self.width
                        query = (tile + _QUERIES + offset).load(self.floats)
                        for total, of_key in zip(sums[row * run :], parts, strict=False):
                            total.value = query.times_plus(of_key, total.value)
            bias = joined([(mask + key * 2).load(vector(HALF, run)) for mask in masks])
            products = totals([total.value for total in sums])
            score = bias.cast("fpext", self.floats).times_plus(_LOG2_E, products)
            (scores + key * (4 * TILE)).store(score)
            peak.value = peak.value.at_least(score)
        return folded(peak.value, run, Value.at_least)

    def _weigh(self, tile: Value, scores: Value, peak: Value) -> Value:
        """Turns scores into weights. Gives the address of the factors for the earlier sums."""
        fading = power_of_two((tile + _PEAK).load(self.floats) - peak)
        total = Variable((tile + _TOTAL).load(self.floats) * fading)
        with self.program.loop(end := 4 * TILE * BLOCK, 0, self.width) as at:
            weights = power_of_two((scores + at).load(self.floats) - peak)
            (scores + at).store(weights)
            total.value += weights
        (tile + _PEAK).store(peak)
        (tile + _TOTAL).store(total.value)
        (scores + end).store(fading)
        return scores + end

    def _of_row(self, address: Value, row: Value | int) -> Value:
        return (address + row * (4 * self.run)).load(FLOAT).spread(self.lanes)

    def _add_values(self, tile: Value, values: Value, weights: Value, fading: Value) -> None:
        program, stride = self.program, self.v.strides[1]
        with program.loop(self.v.shape[0] * 2, 0, self.width) as at:
            start = tile + self.sums_offset + at * (2 * TILE)
            places = [start + n * self.width for n in range(2 * TILE)]
            sums = [
                Variable(place.load(self.floats) * self._of_row(fading, n % TILE))
                for n, place in enumerate(places)
            ]
            with program.loop(BLOCK, 0, self.run) as key:
                for n in range(self.run):
                    value = values + (key + n) * stride + at
                    (value + stride * self.splits * BLOCK).prefetch(cache=2)
                    parts = self._halves(value), self._halves(value + self.width // 2)
                    for row in _ROWS:
                        weight = self._of_row(weights + key * (4 * TILE) + 4 * n, row)
                        for total, part in zip(sums[row::TILE], parts, strict=True):
                            total.value = weight.times_plus(part, total.value)
            for place, total in zip(places, sums, strict=True):
                place.store(total.value)

    def _merge(self, tile: Value, key_head: Value, first_row: Value) -> None:
        program = self.program
        each_split = tile + self.splits * abi.SLOT_BYTES, tile, abi.SLOT_BYTES
        peak, total = Variable(self.zeros + _NO_SCORE), Variable(self.zeros)
        with program.loop(*each_split) as part:
            peak.value = peak.value.at_least((part + _PEAK).load(self.floats))
        with program.loop(*each_split) as part:
            share = power_of_two((part + _PEAK).load(self.floats) - peak.value)
            (part + _PEAK).store(share)
            total.value = share.times_plus((part + _TOTAL).load(self.floats), total.value)
        whole = folded(total.value, self.run, add)
        (tile + _TOTAL).store(whole.like(1).where(whole.compared("==", 0), whole))
        with program.loop((self.rows - first_row).at_most(TILE)) as n:
            token, head = self._place(key_head, first_row + n)
            with program.loop(self.v.shape[0] * 4, 0, self.width) as at:
                result = Variable(self.zeros)
                with program.loop(*each_split) as part:
                    sums = (part + self.sums_offset + at * TILE + n * self.width).load(self.floats)
                    result.value = sums.times_plus(self._of_row(part + _PEAK, n), result.value)
                (self.out.at(head, token) + at).store(result.value / self._of_row(tile + _TOTAL, n))
