"""What the worker and its matcher say to each other.

First come lists of `TokenPiece`, ended by an empty one. Then each `Begin`, and each token that was
picked, is answered by one `Mask`, `End` or `GrammarFault`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from elbowroom.chat.reasoning import Markers


class TokenPiece(NamedTuple):
    text: bytes  # empty if the token is never shown
    is_control: bool
    ends_turn: bool


@dataclass(frozen=True)
class Begin:
    schema: str
    inside: Markers | None  # reasoning that the prompt has opened
    may_open: Markers | None  # reasoning that the model may open


@dataclass(frozen=True)
class Mask:
    """Lists the allowed tokens or the others, whichever are fewer."""

    tokens: Sequence[int]
    are_allowed: bool


@dataclass(frozen=True)
class End:
    """The value is whole, and nothing may follow it but this token."""

    token: int


@dataclass(frozen=True)
class GrammarFault:
    reason: str
