"""Real models for tests and benchmarks, downloaded and converted once for each machine."""

from pathlib import Path

import platformdirs
from filelock import FileLock

from elbowroom.models.hub.starter import STARTER, StarterSource, ensure_imported
from elbowroom.progress import Cancel
from elbowroom.runtime.worker_jobs import import_safetensors

FOLDER = platformdirs.user_cache_path("elbowroom", appauthor=False) / "test-models"
SOURCES = {
    "135M": StarterSource(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "12fd25f77366fa6b3b4b768ec3050bf629380bac",
        134_515_008,
    ),
    "360M": STARTER,
}


def smol(size, quantisation="Q8_0") -> Path:
    source = SOURCES[size]
    target = FOLDER / f"{source.name}-{quantisation}.gguf"
    if not target.is_file():
        # The product's own lock lies in ELBOWROOM_HOME, which each test run has to itself.
        with FileLock(FOLDER / ".lock"):
            ensure_imported(source, target, import_safetensors, lambda _: None, Cancel())
    return target
