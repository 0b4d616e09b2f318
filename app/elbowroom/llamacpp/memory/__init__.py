"""Read the sizes of the engine's buffers, and hook into their allocation."""
