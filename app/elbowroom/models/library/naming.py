"""A name for each model that is unique, and needs no quoting in a shell."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

from elbowroom.models.library.scan import Found

_RESERVED = "starter"  # commands take it for the model that they download

_QUALIFIERS: tuple[Callable[[Found], str], ...] = (
    lambda found: found.source.lower().removesuffix(" cache"),
    lambda found: found.path.parent.name[:40],
    lambda found: found.path.parent.parent.name[:40],
    lambda found: hashlib.sha256(os.fsencode(found.path)).hexdigest()[:8],
)


def unique_names(models: Sequence[Found]) -> list[str]:
    """Namesakes all get `@where`, so that a name never moves from one model to another."""
    plain = [_typeable(found.title) or "model" for found in models]
    names = list(plain)
    clashing = _clashing(names)
    for qualifier in _QUALIFIERS:
        for index in clashing:
            names[index] = f"{plain[index]}@{_typeable(qualifier(models[index]))}"
        clashing = _clashing(names) if clashing else []
    return names


def name_key(text: str) -> str:
    """Equal for the ways in which people type one name."""
    return "@".join(map(_typeable, text.split("@"))).casefold()


def _typeable(text: str) -> str:
    composed = unicodedata.normalize("NFC", text)
    return re.sub(r"[^\w.:+/]+", "-", composed).strip("-")


def _clashing(names: list[str]) -> list[int]:
    counts = Counter([_RESERVED, *map(str.casefold, names)])
    return [index for index, name in enumerate(names) if counts[name.casefold()] > 1]
