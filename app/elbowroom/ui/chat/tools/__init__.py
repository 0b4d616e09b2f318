"""MCP servers and their tools: adding them, choosing them for a chat, and allowing a call."""
