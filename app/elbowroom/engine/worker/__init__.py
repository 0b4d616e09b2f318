"""The engine process. Nothing outside this package loads llama.cpp."""
