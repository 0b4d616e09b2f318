"""Live graphs of memory and latency."""
