"""All that depends on the release of llama.cpp. Only a worker process imports it."""
