"""Choosing, saving, importing and exporting presets."""
