"""Named sets of settings: built in, saved by the user, or imported from other apps."""

from elbowroom.chat.presets.preset import DEFAULT_PRESET, Preset
from elbowroom.chat.presets.store import NameTaken, PresetListing, Presets

__all__ = ["DEFAULT_PRESET", "NameTaken", "Preset", "PresetListing", "Presets"]
