"""Where the model's state for each saved chat lies. It holds the chat's text, and goes with it."""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from elbowroom.paths import cache_folder


def states_folder() -> Path:
    """Its files are named CHAT-CIRCUMSTANCES-CHECKSUM.state."""
    return cache_folder() / "states"


def keep_states_of(chats: Container[int]) -> None:
    with suppress(OSError):
        for path in states_folder().glob("*.state"):
            chat = path.name.partition("-")[0]
            if not (chat.isdecimal() and int(chat) in chats):
                with suppress(OSError):
                    path.unlink()
