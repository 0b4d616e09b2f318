"""The models that a request may name, and the settings that each starts from."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elbowroom.chat.presets import Presets
from elbowroom.models.gguf.file_names import model_stem
from elbowroom.models.library.collection import list_models
from elbowroom.models.library.scan import name_key
from elbowroom.server.errors import ApiError


@dataclass(frozen=True)
class ServedModel:
    name: str
    path: Path
    created: int


class ModelRegistry:
    """A request gives a name and never a path, so it can neither open nor probe other files.

    `first` gives the front end's own model, which also answers to `alias`. `overrides` gives the
    settings that take the place of those in a model's default preset.
    """

    def __init__(
        self,
        first: Callable[[], Path | None],
        overrides: Callable[[Path], Mapping[str, Any]],
        alias: str = "",
    ) -> None:
        self._first, self._overrides, self._alias = first, overrides, alias
        self._presets = Presets()
        self._known: tuple[Path | None, list[ServedModel]] = None, []

    def models(self) -> list[ServedModel]:
        first = self._first()
        models = [ServedModel(m.name, m.path, m.modified_ns // 10**9) for m in list_models().models]
        if first:
            same = next((model for model in models if _is_same(model.path, first)), None)
            others = [model for model in models if model is not same]
            name = same.name if same else model_stem(first.name)
            if any(name_key(other.name) == name_key(name) for other in others):
                name += "@served"
            # Under the front end's own path, so that the runtime takes it for the same model.
            models = [ServedModel(name, first, _modified(first)), *others]
        self._known = first, models
        return models

    def find(self, name: str) -> ServedModel:
        """No name means the front end's own model. The disk is searched only if need be."""
        first, known = self._known
        found = self._among(known, name) if first == self._first() else None
        if not (found and os.access(found.path, os.F_OK)):
            found = self._among(self.models(), name)
        if found:
            return found
        advice = "GET /v1/models lists the names."
        if not name:
            raise ApiError(400, f"The request names no model. {advice}", "model_required", "model")
        raise ApiError(404, f"There is no model {name!r}. {advice}", "model_not_found", "model")

    def values(self, model: Path) -> dict[str, Any]:
        preset = self._presets.default_for(model)
        return {**(preset.values if preset else {}), **self._overrides(model)}

    def _among(self, models: list[ServedModel], name: str) -> ServedModel | None:
        if name in ("", self._alias):
            return models[0] if models and self._first() else None
        wanted = name_key(model_stem(name))
        keys = wanted, f"{wanted}:latest"
        return next((m for key in keys for m in models if name_key(m.name) == key), None)


def _is_same(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return False


def _modified(path: Path) -> int:
    with suppress(OSError):
        return int(path.stat().st_mtime)
    return 0
