"""The model's own log probabilities, before any bias, grammar, penalty or temperature.

The engine's samplers do the sums: NumPy would add to the worker's memory, and Python is too slow.
"""

import ctypes
import math
from array import array
from typing import Any

from elbowroom.chat.events import TokenLogprob
from elbowroom.llamacpp.bindings import llama
from elbowroom.llamacpp.tokenizer import Tokenizer

_WORDS = 3  # of a candidate: its id, its logit and its probability


class LogprobReader:
    def __init__(self, tokenizer: Tokenizer, alternatives: int) -> None:
        self._tokenizer, self._alternatives = tokenizer, alternatives
        self._ids = array("i", range(tokenizer.size))
        self._logits = array("f", bytes(4 * tokenizer.size))
        self._candidates = (llama.llama_token_data * tokenizer.size)()

    def keep(self, logits: Any) -> None:
        """Before sampling, since a grammar overwrites them."""
        ctypes.memmove(self._logits.buffer_info()[0], logits, 4 * len(self._logits))

    def of(self, token: int) -> TokenLogprob:
        best = self._likeliest(max(1, self._alternatives))
        log_total = best[0].logit - math.log(best[0].p)

        def scored(token: int, *top: TokenLogprob) -> TokenLogprob:
            logprob = min(0.0, self._logits[token] - log_total)
            return TokenLogprob(self._tokenizer.piece(token), logprob, top)

        return scored(token, *(scored(each.id) for each in best[: self._alternatives]))

    def _likeliest(self, count: int) -> Any:
        raw = memoryview(self._candidates).cast("B")
        raw.cast("i")[0::_WORDS] = memoryview(self._ids)
        raw.cast("f")[1::_WORDS] = memoryview(self._logits)
        listed = llama.llama_token_data_array(self._candidates, len(self._ids), -1, False)
        # The first works out every probability, and its pick is not used.
        for step in (llama.llama_sampler_init_dist(0), llama.llama_sampler_init_top_k(count)):
            llama.llama_sampler_apply(step, ctypes.byref(listed))
            llama.llama_sampler_free(step)
        return self._candidates[: listed.size]
