"""Which preset the session's settings came from, and what choosing another one changes."""

from typing import Any

from PySide6.QtCore import QObject, Signal

from elbowroom.chat.presets import DEFAULT_PRESET, Preset, Presets
from elbowroom.errors import UserError
from elbowroom.settings import LoadSettings
from elbowroom.ui.session import Session


class Selection(QObject):
    """Whatever the session holds when this is made is left as it is."""

    changed = Signal()

    def __init__(self, session: Session, presets: Presets, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self._presets = presets
        self._model = session.model
        self.preset = presets.get(DEFAULT_PRESET)
        # Unsaved settings that a choice replaced, and the preset that they were changes to.
        self.set_aside: tuple[str, dict[str, Any]] | None = None
        session.values_changed.connect(self.changed)
        session.model_changed.connect(self._follow_model)

    @property
    def edited(self) -> bool:
        return not self.preset.matches(self._session.values)

    def mark(self, preset: Preset) -> None:
        """Make it the current one, without touching the settings."""
        self.preset = preset
        self.changed.emit()

    def restore(self, name: str) -> None:
        """As `mark`, for a preset that may have been deleted or damaged since."""
        try:
            preset = self._presets.find(name)
        except UserError as error:
            self._session.report(error)
            preset = None
        self.mark(preset or self._presets.get(DEFAULT_PRESET))

    def choose(self, preset: Preset) -> None:
        """A context or memory limit set by hand stays, unless the preset has one of its own."""
        edits = self._edits()
        kept = {name: edits[name] for name in LoadSettings.declared() if name in edits}
        self._apply(preset, preset.values | kept | preset.changes)

    def revert(self) -> None:
        self._apply(self.preset, self.preset.values)

    def bring_back(self) -> None:
        if self.set_aside:
            (name, values), self.set_aside = self.set_aside, None
            self._apply(self.preset, values)
            self.restore(name)

    def is_model_default(self) -> bool:
        """Raises `UserError` if the stored defaults cannot be read."""
        default = self._presets.default_for(self._model) if self._model else None
        return default is not None and default.name == self.preset.name

    def _edits(self) -> dict[str, Any]:
        present = Preset.of(self.preset.name, self._session.values).values
        return {name: value for name, value in present.items() if value != self.preset.values[name]}

    def _apply(self, preset: Preset, values: dict[str, Any]) -> None:
        if any(values[name] != value for name, value in self._edits().items()):
            self.set_aside = self.preset.name, dict(self._session.values)
        self.preset = preset
        self._session.set_values(values)
        self.changed.emit()

    def _follow_model(self) -> None:
        model = self._session.model
        if model is None or model == self._model:
            return
        try:
            belonged_to_last_model = self.is_model_default()
        except UserError:
            belonged_to_last_model = False
        self._model = model
        try:
            default = self._presets.default_for(model)
        except UserError as error:
            self._session.report(error)
            return
        if default is None and belonged_to_last_model:
            default = self._presets.get(DEFAULT_PRESET)
        if default and default != self.preset:
            earlier = self.set_aside
            self.choose(default)
            kept = "" if self.set_aside is earlier else " Its menu can bring your changes back."
            self._session.notice.emit(f"The preset is now “{default.name}”.{kept}")
