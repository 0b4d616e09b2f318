"""Why the engine failed, and what to change."""
