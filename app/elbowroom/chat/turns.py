"""What the model is asked to answer."""

from dataclasses import dataclass
from typing import Literal

from elbowroom.settings import ChatSettings

Role = Literal["user", "assistant"]


@dataclass(frozen=True)
class Turn:
    role: Role
    text: str  # with attachments already written in
    reasoning: str = ""


@dataclass(frozen=True)
class Question:
    """If the last turn is the assistant's, the reply continues it."""

    turns: tuple[Turn, ...]
    settings: ChatSettings
    chat: int | None = None  # a saved chat's number, under which the model's state is kept
