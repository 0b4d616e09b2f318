"""The fit panel: whether the model fits in RAM and VRAM, and what to change if not."""
