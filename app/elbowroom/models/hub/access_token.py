"""The access token for gated and private repositories. Each belongs to one hub."""

import os
import re
from contextlib import suppress
from pathlib import Path

from elbowroom.errors import BadValue, UserError
from elbowroom.paths import config_folder
from elbowroom.sizes import MIB
from elbowroom.storage import locked, read_versioned, write_versioned
from elbowroom.user_files import read_text

HUGGING_FACE = "https://huggingface.co"
_VERSION = 1


def hub_endpoint() -> str:
    return os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or HUGGING_FACE


def hub_token() -> str:
    """`HF_TOKEN`, else the one saved for this hub, else that of `hf auth login`; or ""."""
    token = os.environ.get("HF_TOKEN", "").strip() or saved_token()
    if not token and hub_endpoint() == HUGGING_FACE:
        from huggingface_hub.constants import HF_TOKEN_PATH

        with suppress(UserError):
            token = read_text(Path(HF_TOKEN_PATH), MIB).text
    return _checked(token)


def saved_token() -> str:
    return _saved().get(hub_endpoint(), "")


def save_token(token: str) -> None:
    """In a file that only this user can read. An empty token forgets the saved one."""
    with locked(_path()):
        tokens = _saved() | {hub_endpoint(): _checked(token)}
        write_versioned(_path(), _VERSION, {hub: text for hub, text in tokens.items() if text})


def _saved() -> dict[str, str]:
    stored = read_versioned(_path(), _VERSION) or {}
    return {hub: token for hub, token in stored.items() if isinstance(token, str)}


def _path() -> Path:
    return config_folder() / "hub-tokens.json"


def _checked(token: str) -> str:
    if not re.fullmatch(r"[!-~]*", token.strip()):
        raise BadValue(
            "The access token holds spaces or other characters that no token has.",
            f"Copy it again from {hub_endpoint()}/settings/tokens.",
        )
    return token.strip()
