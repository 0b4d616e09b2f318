"""Conversations, prompts, presets and their storage."""
