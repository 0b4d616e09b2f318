"""Where the user writes a message."""
