"""ggml graphs of our own, to time a device or to test it."""
