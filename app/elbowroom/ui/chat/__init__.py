"""The chat: its transcript, its message box, and the list of saved chats."""
