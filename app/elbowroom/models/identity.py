"""Keys for what is kept about one model file."""

import hashlib
from pathlib import Path


def fingerprint(model: Path, *circumstances: object) -> str:
    """Changes when the file does, or any of the circumstances."""
    status = model.stat()
    facts = (str(model.absolute()), status.st_size, status.st_mtime_ns, circumstances)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:20]
