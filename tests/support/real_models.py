"""Real models for tests and benchmarks, downloaded and converted once for each machine."""

from pathlib import Path

import platformdirs

FOLDER = platformdirs.user_cache_path("elbowroom", appauthor=False) / "test-models"


def smol(size, quantisation="Q8_0") -> Path:
    return FOLDER / f"SmolLM2-{size}-Instruct-{quantisation}.gguf"
