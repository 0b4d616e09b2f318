"""The hardware check inside a worker. Importing this package does not import NumPy."""
