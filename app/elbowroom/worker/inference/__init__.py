"""Prefill and decode: the KV cache, the prompt cache and speculative decoding."""
