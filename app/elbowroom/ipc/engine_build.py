"""The engine's pinned release, and what a worker says of its engine once it has started."""

from dataclasses import dataclass

# `./run pin` writes these.
PINNED_BINDINGS = "0.3.38"
PINNED_COMMIT = "f5e6915c28f10330885fcb9243a93ae98d3115ab"


@dataclass(frozen=True)
class EngineBuild:
    version: str = ""
    backends: tuple[str, ...] = ()
    note: str = ""  # why a GPU that may be there is not used


@dataclass(frozen=True)
class StartingDriver:
    """Until the `EngineBuild` comes, a crash or a hang is the graphics driver's."""


def bindings_version() -> str:
    from importlib.metadata import version  # too slow to import in every worker

    return version("llama-cpp-python")
