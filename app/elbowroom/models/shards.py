"""A model split over files named like `name-00001-of-00003.gguf`."""

import re
from pathlib import Path

_SHARD = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf", re.ASCII | re.S)


def shard_names(name: str) -> list[str]:
    """Of every shard, given any one. A whole model is its own only shard."""
    match = _SHARD.fullmatch(name)
    if not match or not 0 < int(match["number"]) <= int(match["count"]):
        return [name]
    numbers = range(1, int(match["count"]) + 1)
    return [f"{match['stem']}-{number:05}-of-{match['count']}.gguf" for number in numbers]


def shard_paths(path: Path) -> list[Path]:
    return [path.parent / name for name in shard_names(path.name)]


def first_shard_name(name: str) -> str:
    match = _SHARD.fullmatch(name)
    if not match or not 0 < int(match["number"]) <= int(match["count"]):
        return name
    return f"{match['stem']}-00001-of-{match['count']}.gguf"


def first_shard(path: Path) -> Path:
    return path.parent / first_shard_name(path.name)


def model_stem(name: str) -> str:
    """Without the shard's number and the extension."""
    match = _SHARD.fullmatch(name)
    return match["stem"] if match else re.sub(r"\.gguf$", "", name, flags=re.I)
