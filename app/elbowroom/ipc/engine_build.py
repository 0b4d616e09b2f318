"""What a worker says of its engine once it has started."""

from dataclasses import dataclass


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
