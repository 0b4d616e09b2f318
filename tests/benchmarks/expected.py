"""Expected against measured tokens a second: `./run bench expected [MODEL...] [LOAD OPTIONS]`."""

import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from tests.support.asking import elbowroom, environment
from tests.support.real_models import smol

QUESTIONS = (
    "Tell me a short story about a fox.",
    "Explain how a bicycle's gears work.",
    "What should I see on a weekend in Rome?",
)
CHATS = ("first chat", "repeated")
TARGET = 0.2


def last_json(*arguments, home):
    result = elbowroom(*arguments, "--json", env=environment(ELBOWROOM_HOME=home))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout if arguments[0] == "plan" else result.stdout.splitlines()[-1])


def one_round(model, request, options):
    """In a new home, so that each round times the machine anew.

    A model's first chat may stop once to time its drafts, so the chat is also repeated.
    """
    with tempfile.TemporaryDirectory() as home:
        seconds = []
        for _ in range(2):
            started = time.perf_counter()
            expected = last_json("plan", model, *options, home=home)["expected_tokens_per_s"]
            seconds.append(time.perf_counter() - started)
        chat = ("chat", model, request, "--seed", 1, "--max-tokens", 128, *options)
        first, again = (last_json(*chat, home=home)["tokens_per_s"] for _ in range(2))
        return expected, first, again, seconds[0] - seconds[1]


def main():
    words = sys.argv[1:]
    split = next((at for at, word in enumerate(words) if word.startswith("-")), len(words))
    options = words[split:]
    models = [Path(word) for word in words[:split]] or [
        smol(size, kind) for size in ("135M", "360M") for kind in ("Q4_0", "Q8_0")
    ]
    within = Counter()
    for model in models:
        rounds = [one_round(model, request, options) for request in QUESTIONS]
        expected, *measured, timing_s = zip(*rounds, strict=True)
        print(
            f"{model.stem}: expected {median(expected):.0f}; timing took {median(timing_s):.2f} s"
        )
        for name, rates in zip(CHATS, measured, strict=True):
            errors = [one / other - 1 for one, other in zip(expected, rates, strict=True)]
            within[name] += abs(median(errors)) <= TARGET
            each = ", ".join(f"{error:+.0%}" for error in errors)
            print(f"  {name}: {median(rates):.0f} tokens a second, {median(errors):+.0%} ({each})")
    for name in CHATS:
        print(f"Within {TARGET:.0%}, {name}: {within[name]} of {len(models)} (target: all)")


if __name__ == "__main__":
    main()
