"""Time reading and writing, for tuning."""

import statistics
import time

from elbowroom.engine.messages import Pace
from elbowroom.engine.worker.sequence import Sequence
from elbowroom.progress import Cancel

_DEPTH = 2000
_SAMPLES = 15


def measure_pace(sequence: Sequence, vocabulary_size: int, cancel: Cancel) -> Pace:
    # Varied tokens, so that a mixture of experts uses them all.
    depth = min(_DEPTH, sequence.most_tokens - _SAMPLES)
    prompt = [index * 7919 % vocabulary_size for index in range(depth)]

    def token_s() -> float:
        seconds = []
        for index in range(_SAMPLES):
            started = time.perf_counter()
            sequence.extend([prompt[index % depth]])
            sequence.logits()
            seconds.append(time.perf_counter() - started)
        return statistics.median(seconds)

    sequence.rewind_for([0])
    first = token_s()
    sequence.rewind_for([0])
    started = time.perf_counter()
    sequence.read(prompt, lambda _: None, cancel)
    return Pace(depth, (time.perf_counter() - started) / depth, first, token_s())
