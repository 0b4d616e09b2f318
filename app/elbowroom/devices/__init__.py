"""The machine: its memory, its GPUs and live readings of both."""
