"""What the app and its worker processes share: the messages, and how a worker runs."""
