"""Search a model hub, and download from it."""
