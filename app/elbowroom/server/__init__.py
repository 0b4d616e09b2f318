"""The local server. Only `http_thread` and what it imports need FastAPI and uvicorn."""
