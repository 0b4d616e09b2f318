"""Find the back ends of a portable engine, where each is a library of its own.

The engine's own search is never used, since it includes the current folder.
"""

import sys
from contextlib import suppress
from ctypes import CDLL, c_void_p
from pathlib import Path

_PATTERN = "ggml-{}.dll" if sys.platform == "win32" else "libggml-{}.so"


def module(folder: Path, name: str) -> Path | None:
    path = folder / _PATTERN.format(name)
    return path if path.exists() else None


def cpu_variants(folder: Path) -> list[Path]:
    """None in an engine that was built for one CPU."""
    return sorted(folder.glob(_PATTERN.format("cpu-*")))


def started(path: Path) -> int | None:
    """The back end's registry, or None if it or its driver does not start.

    The engine's own loader would misread a Windows path that is not ASCII.
    """
    try:
        start = CDLL(str(path)).ggml_backend_init
    except OSError:
        return None
    start.restype = c_void_p
    registry: int | None = start()
    return registry


def best_variant(variants: list[Path]) -> Path:
    """Each gives itself a score, which is 0 if the CPU lacks an instruction that it uses."""
    scores = dict.fromkeys(variants, 0)
    for path in variants:
        with suppress(OSError):
            scores[path] = CDLL(str(path)).ggml_backend_score()
    best = max(variants, key=scores.__getitem__)
    if not scores[best]:
        raise OSError("none of the engine's variants runs on this CPU")
    return best
