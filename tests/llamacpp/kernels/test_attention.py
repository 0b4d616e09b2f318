"""The attention kernel gives what the formula gives, and leaves the rest to the engine."""

import random
from ctypes import c_float

import numpy as np
import pytest

from elbowroom.llamacpp.bindings import function
from elbowroom.llamacpp.kernels.graph_patch import Kernels
from tests.support.graphs import P, computed, new_context, permute, tensor

pytestmark = pytest.mark.pin

flash = function("ggml_flash_attn_ext", P, P, P, P, P, P, c_float, c_float, c_float)
add_sinks = function("ggml_flash_attn_ext_add_sinks", None, P, P)


def by_engine(kernels, threads, q, k, v, mask, sinks=None, alibi=0.0, cap=0.0):
    """Arrays are by token, head and place in the head."""
    with new_context() as context:
        operands = (permute(context, tensor(context, array), 0, 2, 1, 3) for array in (q, k, v))
        node = flash(context, *operands, tensor(context, mask), q.shape[2] ** -0.5, alibi, cap)
        if sinks is not None:
            add_sinks(node, tensor(context, sinks))
        name, (values,) = computed(context, node, kernels, threads)
    return name, values


def by_formula(q, k, v, mask, sinks=None):
    k, v = (array.astype("f8").repeat(q.shape[1] // k.shape[1], axis=1) for array in (k, v))
    scores = q.transpose(1, 0, 2) @ k.transpose(1, 2, 0) * q.shape[2] ** -0.5 + mask
    extra = np.full(q.shape[1], -1e9) if sinks is None else sinks
    peak = np.maximum(scores.max(axis=2, keepdims=True), extra[:, None, None])
    weights = np.exp(scores - peak)
    total = weights.sum(axis=2, keepdims=True) + np.exp(extra[:, None, None] - peak)
    return (weights / total @ v.transpose(1, 0, 2)).transpose(1, 0, 2)


def case(seed, tokens=None, lengths=None):
    dice, numbers = random.Random(seed), np.random.default_rng(seed)
    tokens = tokens or dice.choice([1, 1, 2, 3, 5, 16, 37, 130])
    keys, key_heads = dice.choice([64, 256, 768]), dice.choice([1, 2, 5])
    heads = key_heads * dice.choice([1, 2, 3, 4, 7, 8])
    key_length, value_length = lengths or dice.choice(
        [(32, 32), (64, 64), (96, 96), (128, 128), (192, 128), (256, 256), (576, 512)]
    )
    q = numbers.normal(0, dice.choice([0.1, 1, 20]), (tokens, heads, key_length)).astype("f4")
    k = numbers.normal(size=(keys, key_heads, key_length)).astype("f2")
    v = numbers.normal(size=(keys, key_heads, value_length)).astype("f2")
    back = dice.randrange(keys) + np.arange(tokens)[:, None] - np.arange(keys)
    seen = dice.choice(
        [back >= 0, (back >= 0) & (back < 40), numbers.random(back.shape) < 0.01, back > 9999]
    )
    bias = numbers.normal(size=back.shape) * dice.choice([0, 0, 1])
    sinks = numbers.normal(0, 3, heads).astype("f4") if dice.random() < 0.3 else None
    return q, k, v, np.where(seen, bias, -np.inf).astype("f2"), sinks


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_any_shape_and_mask(level, threads):
    kernels = Kernels(level, threads)
    for seed in range(100 * threads, 100 * threads + 20):
        name, values = by_engine(kernels, threads, *case(seed))
        assert name == b"CUSTOM"
        np.testing.assert_allclose(values, by_formula(*case(seed)), atol=2e-4, err_msg=str(seed))


def test_the_result_does_not_depend_on_which_thread_takes_a_job(level):
    kernels = Kernels(level, 4)
    for seed in range(6):
        results = {by_engine(kernels, n, *case(seed))[1].tobytes() for n in (1, 2, 4, 4)}
        assert len(results) == 1


@pytest.mark.parametrize("spoiled", range(3))
def test_a_value_that_is_no_number_is_not_hidden(level, spoiled):
    *operands, mask, _ = case(1, tokens=2)
    operands[spoiled][0, 0, 0] = np.nan
    _, values = by_engine(Kernels(level, 2), 2, *operands, np.zeros_like(mask))
    assert np.isnan(values[0, 0]).any()


@pytest.mark.parametrize("unusual", ["alibi", "cap", "head length", "cache type"])
def test_the_rest_is_left_to_the_engine(level, unusual):
    q, k, v, mask, _ = case(1, lengths=(80, 80) if unusual == "head length" else (64, 64))
    if unusual == "cache type":
        k, v = k.astype("f4"), v.astype("f4")
    options = {unusual: 8.0} if unusual in ("alibi", "cap") else {}
    assert by_engine(Kernels(level, 1), 1, q, k, v, mask, **options)[0] == b"FLASH_ATTN_EXT"
