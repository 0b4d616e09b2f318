"""The hardware check: tell a faulty device from a damaged model."""
