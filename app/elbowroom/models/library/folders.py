"""Where this app and the others keep their models. Nothing here writes."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import platformdirs

from elbowroom.errors import UserError
from elbowroom.paths import models_folder
from elbowroom.sizes import MIB
from elbowroom.user_files import read_text

OLLAMA_SERVICE_FOLDER = Path("/usr/share/ollama/.ollama/models")


class SourceApp(StrEnum):
    OWN = "Elbowroom"
    LM_STUDIO = "LM Studio"
    OLLAMA = "Ollama"
    JAN = "Jan"
    GPT4ALL = "GPT4All"
    HUGGING_FACE = "Hugging Face cache"
    LLAMA_CPP = "llama.cpp cache"
    FOLDER = "Added folder"
    OPENED = "Opened file"


@dataclass(frozen=True)
class ModelFolder:
    source: SourceApp
    folder: Path


def known_folders() -> list[ModelFolder]:
    """Whether or not they exist. A file that lies in two counts for the first."""
    from huggingface_hub.constants import HF_HUB_CACHE

    home = Path.home()
    # Jan has used both the data and the settings folder on Linux.
    jan = [
        base("Jan", appauthor=False, roaming=True) / "data" / "llamacpp" / "models"
        for base in (platformdirs.user_data_path, platformdirs.user_config_path)
    ]
    folders = {
        SourceApp.OWN: [models_folder()],
        SourceApp.LM_STUDIO: _lm_studio_folders(home),
        SourceApp.OLLAMA: [
            *_from_environment("OLLAMA_MODELS"),
            home / ".ollama" / "models",
            OLLAMA_SERVICE_FOLDER,
        ],
        SourceApp.JAN: jan,
        SourceApp.GPT4ALL: [platformdirs.user_data_path() / "nomic.ai" / "GPT4All"],
        SourceApp.HUGGING_FACE: [Path(HF_HUB_CACHE)],
        SourceApp.LLAMA_CPP: [
            *_from_environment("LLAMA_CACHE"),
            platformdirs.user_cache_path("llama.cpp", appauthor=False, opinion=False),
        ],
    }
    return [
        ModelFolder(source, folder.absolute())
        for source, listed in folders.items()
        for folder in dict.fromkeys(listed)
    ]


def is_own_folder(folder: Path) -> bool:
    """Not one that a link in ours leads out to."""
    return folder.resolve().is_relative_to(models_folder().resolve())


def _from_environment(name: str) -> list[Path]:
    value = os.environ.get(name, "").strip()
    return [typed_path(value)] if value else []


def typed_path(text: str) -> Path:
    # Unlike `Path.expanduser`, this leaves the `~name` of an unknown user as it is.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def _lm_studio_folders(home: Path) -> list[Path]:
    pointer = ""
    with suppress(UserError):
        pointer = read_text(home / ".lmstudio-home-pointer", MIB).text.strip()
    homes = [typed_path(pointer)] if pointer else [home / ".cache/lm-studio", home / ".lmstudio"]
    folders = [folder / "models" for folder in homes]
    for folder in homes:
        with suppress(UserError, ValueError, KeyError, TypeError, RecursionError):
            settings = json.loads(read_text(folder / "settings.json", MIB).text)
            if moved := settings["downloadsFolder"]:
                folders.append(typed_path(moved))
    return folders
