"""The engine's samplers, chained in its usual order."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from elbowroom.chat.request import GenerationRequest
from elbowroom.llamacpp.bindings import llama
from elbowroom.llamacpp.context import Context
from elbowroom.llamacpp.tokenizer import Tokenizer
from elbowroom.models.gguf.info import ModelInfo
from elbowroom.settings import sampler_defaults

Sampler = Callable[[Context, int], int]  # picks a token from the logits at an index of the batch

# Logits are divided by the temperature in single precision, where a tiny one makes them infinite.
_LEAST_TEMPERATURE = 1e-6


@contextmanager
def sampler(
    request: GenerationRequest,
    info: ModelInfo,
    tokenizer: Tokenizer,
    prompt: list[int],
    context: int,
) -> Iterator[Sampler]:
    settings = request.settings
    chosen = {name: value for name, value in settings.values().items() if value is not None}
    values = sampler_defaults(info.sampling) | chosen
    chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
    biases = dict(request.logit_bias) | dict.fromkeys(tokenizer.suppressed(), -math.inf)
    for step in _steps(values, biases, tokenizer, prompt, context):
        llama.llama_sampler_chain_add(chain, step)
    try:
        yield partial(llama.llama_sampler_sample, chain)
    finally:
        llama.llama_sampler_free(chain)


def _steps(
    values: dict[str, Any],
    biases: dict[int, float],
    tokenizer: Tokenizer,
    prompt: list[int],
    context: int,
) -> Iterator[Any]:
    if biases:
        listed = (llama.llama_logit_bias * len(biases))(*biases.items())
        yield llama.llama_sampler_init_logit_bias(tokenizer.size, len(listed), listed)
    window = context if values["repeat_last_n"] < 0 else min(values["repeat_last_n"], context)
    strengths = values["repeat_penalty"], values["frequency_penalty"], values["presence_penalty"]
    if window and strengths != (1, 0, 0):
        penalties = llama.llama_sampler_init_penalties(tokenizer.size, window, *strengths)
        for token in prompt[-window:]:
            llama.llama_sampler_accept(penalties, token)
        yield penalties
    if values["temperature"] < _LEAST_TEMPERATURE:
        yield llama.llama_sampler_init_greedy()
        return
    yield llama.llama_sampler_init_top_k(values["top_k"])
    yield llama.llama_sampler_init_top_p(values["top_p"], 1)
    yield llama.llama_sampler_init_min_p(values["min_p"], 1)
    yield llama.llama_sampler_init_temp(values["temperature"])
    seed = values["seed"]
    yield llama.llama_sampler_init_dist(llama.LLAMA_DEFAULT_SEED if seed is None else seed)
