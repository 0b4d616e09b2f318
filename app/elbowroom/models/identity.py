"""Keys for what is kept about one model file."""

import hashlib
from pathlib import Path

from elbowroom.models.shards import shard_paths


def fingerprint(model: Path, *circumstances: object) -> str:
    """Changes when the file does, or any of the circumstances."""
    shards = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, shard_paths(model))]
    facts = (str(model.absolute()), shards, circumstances)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:20]
