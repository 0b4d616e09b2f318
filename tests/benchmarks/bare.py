"""A decode loop with nothing else in it: the rate that a front end is held against."""

import subprocess
import sys
import time
from pathlib import Path

from elbowroom.devices.system import usable_cores

PROMPT_TOKENS = 40  # about what a short question takes in a chat template


def tokens_per_second(model, tokens) -> float:
    command = [
        sys.executable,
        "-c",
        f"from {__spec__.name} import _run; _run()",
        model,
        str(tokens),
    ]
    root = Path(__file__).parents[2]
    return float(subprocess.run(command, cwd=root, check=True, capture_output=True).stdout)


def _run():
    from elbowroom.engine.worker.bindings import llama
    from elbowroom.engine.worker.huge_pages import huge_pages
    from elbowroom.engine.worker.log import EngineLog
    from elbowroom.engine.worker.model import Model
    from elbowroom.planning.footprint import Layout

    tokens = int(sys.argv[2])
    pages = huge_pages()
    pages.__enter__()
    model = Model(Path(sys.argv[1]), (), 0, EngineLog(), lambda _: None)
    layout = Layout(max(1024, tokens + PROMPT_TOKENS), "f16", (), 0, None, 256, usable_cores())
    context = model.new_context(layout, layout.context)
    greedy = llama.llama_sampler_init_greedy()
    batch = (llama.llama_token * PROMPT_TOKENS)(*range(100, 100 + PROMPT_TOKENS))
    llama.llama_decode(context, llama.llama_batch_get_one(batch, PROMPT_TOKENS))
    started = time.perf_counter()
    for _ in range(tokens):
        batch[0] = llama.llama_sampler_sample(greedy, context, -1)
        llama.llama_decode(context, llama.llama_batch_get_one(batch, 1))
    print(tokens / (time.perf_counter() - started))
