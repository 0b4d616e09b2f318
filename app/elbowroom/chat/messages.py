"""Messages and their parts.

A reply streams as deltas. A delta has the type of the part that it adds to.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, Self

Role = Literal["system", "user", "assistant"]


@dataclass(frozen=True)
class TextPart:
    text: str


@dataclass(frozen=True)
class ReasoningPart:
    text: str


Part = TextPart | ReasoningPart


@dataclass(frozen=True)
class Message:
    role: Role
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, role: Role, text: str, reasoning: str = "") -> Self:
        return cls(role, joined([ReasoningPart(reasoning), TextPart(text)]))

    @property
    def text(self) -> str:
        return text_of(self.parts, TextPart)

    @property
    def reasoning(self) -> str:
        return text_of(self.parts, ReasoningPart)


def text_of(parts: Iterable[Part], kind: type[Part]) -> str:
    return "".join(part.text for part in parts if isinstance(part, kind))


def joined(deltas: Iterable[Part]) -> tuple[Part, ...]:
    """The parts that a run of deltas adds up to."""
    said = (delta for delta in deltas if delta.text)
    runs = groupby(said, lambda delta: replace(delta, text=""))
    return tuple(replace(empty, text="".join(delta.text for delta in run)) for empty, run in runs)
