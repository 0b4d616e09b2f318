"""A worker's temporary folder. It can hold a chat's state, so none may be left behind."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil


def new_scratch(parent: Path) -> Path:
    """Only names it: the worker makes it if needed. Those that a power cut left are removed."""
    with suppress(OSError):
        for folder in parent.glob(".scratch-*-*"):
            owner = folder.name.split("-")[1]
            if owner.isdecimal() and not psutil.pid_exists(int(owner)):
                shutil.rmtree(folder, ignore_errors=True)
    return parent / f".scratch-{os.getpid()}-{os.urandom(8).hex()}"
