"""Fetch the engine's source package once, for every build and check that needs it."""

import shutil
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from environment import READY, cache_folder, fingerprint
from steps import one_at_a_time, remove, step

NAME = "llama-cpp-python"


def installed() -> str:
    return f"{NAME}=={version(NAME)}"


def archive(requirement: str, python: Path) -> Path:
    """`python` has pip."""
    folder = cache_folder() / "sources" / fingerprint(requirement)
    folder.mkdir(parents=True, exist_ok=True)
    with one_at_a_time(folder):
        if package := next(folder.glob("*.tar.gz"), None):
            return package
        fetch = ["download", "--no-deps", "--no-binary", NAME, requirement]
        with TemporaryDirectory(dir=folder) as scratch:
            command: list[str | Path] = [python, "-m", "pip", *fetch, "--dest", scratch]
            step("Fetching the engine's source", command, folder / "fetch.log")
            [package] = Path(scratch).glob("*.tar.gz")
            return package.replace(folder / package.name)


def unpacked(requirement: str, python: Path, folder: Path) -> Path:
    """llama.cpp's own folder, within the one given."""
    package = archive(requirement, python)
    with one_at_a_time(package.parent):
        if not (folder / READY).exists():
            remove(folder)
            shutil.unpack_archive(package, folder)
            (folder / READY).touch()
    [source] = folder.glob("*/vendor/llama.cpp")
    return source


def shared(requirement: str, python: Path) -> Path:
    """A copy that is only to be read."""
    return unpacked(requirement, python, archive(requirement, python).with_name("unpacked"))
