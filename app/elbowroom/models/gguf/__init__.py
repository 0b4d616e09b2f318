"""GGUF files: their names, their first bytes, and conversion from safetensors."""
