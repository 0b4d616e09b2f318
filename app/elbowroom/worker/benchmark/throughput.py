"""Time prefill and decode, for tuning."""

import statistics
import time

from elbowroom.ipc.protocol import Throughput
from elbowroom.progress import Cancel
from elbowroom.worker.inference.kv_cache import KvCache

_DEPTH = 2000
_SAMPLES = 15


def measure_throughput(kv_cache: KvCache, vocabulary_size: int, cancel: Cancel) -> Throughput:
    # Varied tokens, so that a mixture of experts uses them all.
    depth = min(_DEPTH, kv_cache.most_tokens - _SAMPLES)
    prompt = [index * 7919 % vocabulary_size for index in range(depth)]

    def token_s() -> float:
        seconds = []
        for index in range(_SAMPLES):
            started = time.perf_counter()
            kv_cache.extend([prompt[index % depth]])
            kv_cache.logits()
            seconds.append(time.perf_counter() - started)
        return statistics.median(seconds)

    kv_cache.rewind_for([0])
    first = token_s()
    kv_cache.rewind_for([0])
    started = time.perf_counter()
    kv_cache.prefill(prompt, lambda _: None, cancel)
    return Throughput(depth, (time.perf_counter() - started) / depth, first, token_s())
