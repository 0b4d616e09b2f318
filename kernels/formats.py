"""Unpack one block of each of a tile's rows, so that a lane is a row."""

from collections.abc import Callable, Iterator
from ctypes import Structure, c_uint8, c_uint16, sizeof
from dataclasses import dataclass
from functools import partial
from operator import or_

from elbowroom.llamacpp.kernels.abi import Format
from kernels.program import BYTE, FLOAT, HALF, INT16, INT32, Value, vector
from kernels.simd import field, joined, transposed

INTERLEAVED = 8  # rows


# ggml's blocks, with its names for their members.
class BlockQ4(Structure):
    _fields_ = (("d", c_uint16), ("qs", c_uint8 * 16))


class BlockQ8(Structure):
    _fields_ = (("d", c_uint16), ("qs", c_uint8 * 32))


_K_HEAD = (("d", c_uint16), ("dmin", c_uint16), ("scales", c_uint8 * 12))


class BlockQ4K(Structure):
    _fields_ = (*_K_HEAD, ("qs", c_uint8 * 128))


class BlockQ5K(Structure):
    _fields_ = (*_K_HEAD, ("qh", c_uint8 * 32), ("qs", c_uint8 * 128))


class BlockQ6K(Structure):
    _fields_ = (
        ("ql", c_uint8 * 128),
        ("qh", c_uint8 * 64),
        ("scales", c_uint8 * 16),
        ("d", c_uint16),
    )


class RepackedQ4(Structure):
    _fields_ = tuple((name, kind * INTERLEAVED) for name, kind, *_ in BlockQ4._fields_)


class RepackedQ4K(Structure):
    _fields_ = tuple((name, kind * INTERLEAVED) for name, kind, *_ in BlockQ4K._fields_)


@dataclass(frozen=True)
class Part:
    """All or half of a run. A weight is its number times `scale`, less `least`."""

    numbers: list[Value]  # four to a lane
    bits: int
    scale: Value
    least: Value


@dataclass(frozen=True)
class Packing:
    length: int
    size: int  # in bytes, for one row
    # From where the block starts in each row, or in each eight, to the parts of each run.
    runs: Callable[[list[Value]], Iterator[list[Part]]]


def _words(rows: list[Value], offset: int, count: int) -> list[Value]:
    def four(at: int) -> list[Value]:
        pieces = [(row + at).load(vector(INT32, 4)) for row in rows]
        return transposed([joined(pieces[n::4]) for n in range(4)])

    return [word for at in range(offset, offset + 4 * count, 16) for word in four(at)]


def _half(word: Value) -> Value:
    return word.each_as("trunc", INT16).each_as("bitcast", HALF).each_as("fpext", FLOAT)


def _interleaved_words(eights: list[Value], offset: int, count: int) -> list[Value]:
    """The rows take turns, eight bytes at a time."""
    pairs = (
        joined([(eight + offset + 32 * n).load(vector(INT32, 16)) for eight in eights])
        for n in range(0, count, 2)
    )
    return [pair.shuffled(range(n, 16 * len(eights), 2)) for pair in pairs for n in range(2)]


def _interleaved_halves(eights: list[Value], offset: int) -> Value:
    halves = [(eight + offset).load(vector(HALF, INTERLEAVED)) for eight in eights]
    return joined(halves).each_as("fpext", FLOAT)


def _nibbles(words: list[Value], scale: Value) -> Iterator[list[Part]]:
    yield [Part([field(word, shift, 4) for shift in (0, 4) for word in words], 4, scale, scale * 8)]


def _q4_0(rows: list[Value]) -> Iterator[list[Part]]:
    return _nibbles(_words(rows, BlockQ4.qs.offset, 4), _half(_words(rows, BlockQ4.d.offset, 1)[0]))


def _repacked_q4_0(eights: list[Value]) -> Iterator[list[Part]]:
    words = [word ^ 0x88888888 for word in _interleaved_words(eights, RepackedQ4.qs.offset, 4)]
    return _nibbles(words, _interleaved_halves(eights, RepackedQ4.d.offset))


def _q8_0(rows: list[Value]) -> Iterator[list[Part]]:
    scale = _half(_words(rows, BlockQ8.d.offset, 1)[0])
    numbers = [word ^ 0x80808080 for word in _words(rows, BlockQ8.qs.offset, 8)]
    yield [Part(numbers, 8, scale, scale * 128)]


def _six_bits(own: Value, third: Value, which: int) -> tuple[Value, Value]:
    """Scales (0) or minimums (1). An early one shares its byte with the top of a late one."""
    return field(own, 0, 6), field(third, 4 * which, 4) | field(own, 6, 2) << 4


def _q4_k_or_q5_k(bits: int, rows: list[Value]) -> Iterator[list[Part]]:
    lows = (BlockQ4K if bits == 4 else BlockQ5K).qs.offset
    halves, *packed = _words(rows, 0, 4)  # the head
    factors = _half(halves), _half(halves >> 16)
    sixes = [_six_bits(packed[which], packed[2], which) for which in range(2)]
    tops = _words(rows, BlockQ5K.qh.offset, 8 * (bits - 4))
    for run in range(8):
        if run % 2 == 0:
            words = _words(rows, lows + 16 * run, 8)
        numbers = [field(word, 4 * (run % 2), 4) for word in words]
        if tops:
            numbers = list(map(or_, numbers, (field(top, run, 1) << 4 for top in tops)))
        scale, least = (
            ((six[run // 4] >> 8 * (run % 4)) & 63).each_as("sitofp", FLOAT) * factor
            for six, factor in zip(sixes, factors, strict=True)
        )
        yield [Part(numbers, bits, scale, least)]


def _repacked_q4_k(eights: list[Value]) -> Iterator[list[Part]]:
    def scale(run: int, which: int) -> Value:
        """Here rows 0 to 3 are the early ones."""
        start = RepackedQ4K.scales.offset
        packed = joined([(eight + start + 12 * run).load(vector(BYTE, 16)) for eight in eights])
        starts = [16 * n + row % 4 for n in range(len(eights)) for row in range(INTERLEAVED)]
        own, third = (
            packed.shuffled(start + at for start in starts).each_as("zext", INT32)
            for at in (4 * which, 8)
        )
        is_early = own.like([row & 4 for row in range(len(starts))]).compared("==", 0)
        early, late = _six_bits(own, third, which)
        factor = _interleaved_halves(eights, (RepackedQ4K.d, RepackedQ4K.dmin)[which].offset)
        return early.where(is_early, late).each_as("sitofp", FLOAT) * factor

    for run in range(8):
        if run % 2 == 0:
            words = _interleaved_words(eights, RepackedQ4K.qs.offset + 128 * run, 8)
        numbers = [field(word, 4 * (run % 2), 4) for word in words]
        yield [Part(numbers, 4, scale(run, 0), scale(run, 1))]


def _q6_k(rows: list[Value]) -> Iterator[list[Part]]:
    # Read so as to end with the block.
    factor = _half(_words(rows, BlockQ6K.d.offset - 14, 4)[3] >> 16)
    scales = _words(rows, BlockQ6K.scales.offset, 4)
    for half in range(2):
        lows = _words(rows, BlockQ6K.ql.offset + 64 * half, 16)
        highs = _words(rows, BlockQ6K.qh.offset + 32 * half, 8)
        for run in range(4):
            numbers = [
                field(low, 4 * (run // 2), 4) | field(high, 2 * run, 2) << 4
                for low, high in zip(lows[8 * (run % 2) :], highs, strict=False)
            ]
            parts = []
            for n in range(2):
                word, byte = divmod(8 * half + 2 * run + n, 4)
                signed = (scales[word] >> 8 * byte).each_as("trunc", BYTE)
                scale = signed.each_as("sitofp", FLOAT) * factor
                parts.append(Part(numbers[4 * n : 4 * n + 4], 6, scale, scale * 32))
            yield parts


# By format, and whether it is repacked.
PACKINGS = {
    (Format.Q4_0, False): Packing(32, sizeof(BlockQ4), _q4_0),
    (Format.Q4_0, True): Packing(32, sizeof(BlockQ4), _repacked_q4_0),
    (Format.Q8_0, False): Packing(32, sizeof(BlockQ8), _q8_0),
    (Format.Q4_K, False): Packing(256, sizeof(BlockQ4K), partial(_q4_k_or_q5_k, 4)),
    (Format.Q4_K, True): Packing(256, sizeof(BlockQ4K), _repacked_q4_k),
    (Format.Q5_K, False): Packing(256, sizeof(BlockQ5K), partial(_q4_k_or_q5_k, 5)),
    (Format.Q6_K, False): Packing(256, sizeof(BlockQ6K), _q6_k),
}
