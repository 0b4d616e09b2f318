"""The matmul kernel gives what NumPy gives, for any bits that the weights may hold."""

import random
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_size_t
from dataclasses import replace

import gguf
import numpy as np
import pytest

from elbowroom.llamacpp.bindings import backend, function
from elbowroom.llamacpp.kernels.abi import LONGEST_ROW, Format
from elbowroom.llamacpp.kernels.graph_patch import Kernels
from kernels.formats import PACKINGS
from tests.support.graphs import P, computed, new_context, new_tensor, permute, tensor

pytestmark = pytest.mark.pin

multiply = function("ggml_mul_mat", P, P, P, P)
allocate = function("ggml_backend_alloc_ctx_tensors_from_buft", P, P, P)
set_usage = function("ggml_backend_buffer_set_usage", None, P, c_int)
set_tensor = function("ggml_backend_tensor_set", None, P, c_char_p, c_size_t, c_size_t)
free_buffer = function("ggml_backend_buffer_free", None, P)
repacking = function("_Z35ggml_backend_cpu_repack_buffer_typev", POINTER(P))
start = function("ggml_cpu_init", None)
# Where a block keeps its scales, which must be numbers.
SCALES = {Format.Q4_K: (0, 4), Format.Q5_K: (0, 4), Format.Q6_K: (208, 210)}


def random_weights(kind, rows, length, fill=None):
    numbers = np.random.default_rng(rows)
    block, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = numbers.integers(256, size=(rows, length // block, size), dtype="u1")
    if fill is not None:
        blocks[:] = fill
    scales = blocks[..., slice(*SCALES.get(kind, (0, 2)))].view("f2")
    scales[:] = numbers.normal(0, 0.01, scales.shape)
    return blocks.reshape(rows, -1)


@contextmanager
def loaded(kind, packed, is_repacked=False, usage=1):
    start()
    block, size = gguf.GGML_QUANT_SIZES[kind]
    with new_context(no_alloc=True) as context:
        weights = new_tensor(context, kind, packed.shape[1] // size * block, len(packed), 1, 1)
        buffer = allocate(context, repacking() if is_repacked else backend.cpu_buffer_type())
        set_usage(buffer, usage)
        set_tensor(weights, packed.tobytes(), 0, packed.nbytes)
        yield weights
        free_buffer(buffer)


def product(kernels, threads, weights, inputs):
    """The inputs' middle axes lie swapped in memory, as a view's may."""
    with new_context() as context:
        view = permute(context, tensor(context, inputs.swapaxes(1, 2)), 0, 2, 1, 3)
        return computed(context, multiply(context, weights, view), kernels, threads)


def whole_inputs(shape, seed):
    """Rounding them to 8 bits loses nothing."""
    numbers = np.random.default_rng(seed)
    runs = numbers.integers(-127, 128, (np.prod(shape) // 32, 32))
    runs[:, seed % 32] = numbers.choice([-127, 127], len(runs))
    return (runs * numbers.choice([0, 1e-3, 0.3, 2], (len(runs), 1))).astype("f4").reshape(shape)


def assert_right(level, threads, kind, is_repacked, packed, inputs):
    with loaded(kind, packed, is_repacked) as weights:
        name, values = product(Kernels(level, threads), threads, weights, inputs)
    expected = inputs @ gguf.dequantize(packed, kind).astype("f8").T
    assert name == b"CUSTOM"
    np.testing.assert_allclose(values, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize(("kind", "is_repacked"), PACKINGS)
def test_any_shape(level, kind, is_repacked):
    for seed in range(25):
        dice, block = random.Random(seed), gguf.GGML_QUANT_SIZES[kind][0]
        rows, length = 16 * dice.choice([1, 2, 5, 23]), block * dice.choice([1, 2, 7])
        shape = (
            *dice.choice([(1, 1), (1, 1), (1, 3), (2, 2)]),
            dice.choice([1, 2, 15, 16, 17, 70]),
        )
        inputs = whole_inputs((*shape, length), seed)
        assert_right(
            level,
            dice.choice([1, 2, 7]),
            kind,
            is_repacked,
            random_weights(kind, rows, length),
            inputs,
        )


@pytest.mark.parametrize(("kind", "is_repacked"), PACKINGS)
@pytest.mark.parametrize("fill", [0x00, 0x77, 0x7F, 0x80, 0xFF])
def test_the_largest_numbers_in_the_longest_rows(level, kind, is_repacked, fill):
    inputs = np.ones((1, 1, 16, LONGEST_ROW), "f4") * np.resize([1, -1], (16, 1)).astype("f4")
    packed = random_weights(kind, 16, LONGEST_ROW, fill)
    packed[0] = random_weights(kind, 1, LONGEST_ROW)
    assert_right(level, 2, kind, is_repacked, packed, inputs)


@pytest.mark.parametrize(("kind", "is_repacked"), PACKINGS)
def test_it_rounds_no_worse_than_the_engine_and_alike_in_any_batch(level, kind, is_repacked):
    packed = random_weights(kind, 64, 512)
    inputs = np.random.default_rng(1).normal(size=(1, 1, 20, 512)).astype("f4")
    expected, kernels = inputs @ gguf.dequantize(packed, kind).T, Kernels(level, 3)
    with loaded(kind, packed, is_repacked) as weights:
        ours, engines = (product(by, 3, weights, inputs)[1] for by in (kernels, None))
        alone = product(kernels, 1, weights, inputs[:, :, 17:18])[1]
    assert (ours - expected).std() < 1.05 * (engines - expected).std()
    assert np.array_equal(alone, ours[:, :, 17:18])


@pytest.mark.parametrize("spoiled", [np.nan, np.inf])
def test_an_input_that_is_no_number_is_not_hidden(level, spoiled):
    inputs = np.ones((1, 1, 2, 64), "f4")
    inputs[0, 0, 1, 45] = spoiled
    with loaded(Format.Q8_0, random_weights(Format.Q8_0, 16, 64)) as weights:
        _, values = product(Kernels(level, 1), 1, weights, inputs)
    assert np.isfinite(values[0, 0]).sum(axis=1).tolist() == [16, 0]


@pytest.mark.parametrize(
    ("kind", "rows", "length", "options"),
    [
        (Format.Q8_0, 20, 64, {}),
        (Format.Q8_0, 16, LONGEST_ROW + 32, {}),
        (Format.Q8_0, 16, 64, {"usage": 0}),
        (gguf.GGMLQuantizationType.Q5_0, 16, 64, {}),
    ],
)
def test_the_rest_is_left_to_the_engine(level, kind, rows, length, options):
    with loaded(kind, random_weights(kind, rows, length), **options) as weights:
        name, _ = product(Kernels(level, 1), 1, weights, np.ones((1, 1, 1, length), "f4"))
    assert name == b"MUL_MAT"


def test_one_token_is_left_to_the_engine_where_that_is_quicker(level):
    kernels = Kernels(replace(level, batches_only=(Format.Q8_0,)), 1)
    with loaded(Format.Q8_0, random_weights(Format.Q8_0, 16, 64)) as weights:
        names = [product(kernels, 1, weights, np.ones((1, 1, n, 64), "f4"))[0] for n in (1, 2)]
    assert names == [b"MUL_MAT", b"CUSTOM"]
