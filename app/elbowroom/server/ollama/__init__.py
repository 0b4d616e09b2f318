"""Ollama's API, less all that would change the library."""
