"""What a front end hears of the server's work. None of it holds a request's or a reply's text."""

from collections.abc import Callable
from dataclasses import dataclass

from elbowroom.chat.events import Done
from elbowroom.runtime.model_pool import Event


@dataclass(frozen=True)
class Began:
    model: str


@dataclass(frozen=True)
class Ended:
    model: str
    outcome: Done | str  # or the error's code
    fault: str = ""  # what this machine's user could put right

    @property
    def summary(self) -> str:
        done = self.outcome
        if isinstance(done, str):
            return f"{self.model}: {self.fault or done.replace('_', ' ')}"
        if done.finish == "cancelled":
            return f"{self.model}: stopped after {done.reply_tokens:,} tokens"
        return (
            f"{self.model}: read {done.prompt_tokens:,} tokens ({done.cached_tokens:,} cached), "
            f"wrote {done.reply_tokens:,} at {done.tokens_per_s:.1f} a second"
        )


@dataclass(frozen=True)
class Unloaded:
    """After the idle time."""


Activity = Began | Event | Ended | Unloaded
OnActivity = Callable[[Activity], None]
