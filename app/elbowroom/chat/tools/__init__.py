"""Tools from MCP servers: which there are, who may call them, and running them."""
