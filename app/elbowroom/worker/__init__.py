"""The child process in which a model is planned, loaded and run."""
