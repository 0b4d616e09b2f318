"""Rows of the chats table, and the names that chats go by on the command line."""

import itertools
import json
import re
import sqlite3
import time

from elbowroom.chat.history import search_index
from elbowroom.chat.history.records import Chat
from elbowroom.chat.tools.config import ChatTools
from elbowroom.errors import BadValue, UserError
from elbowroom.plain_text import name_key, storable

LONGEST_NAME = 200
_TITLE_LENGTH = 48
_NO_TOOLS = ChatTools()
_NOT_PRINTED = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")


def select(connection: sqlite3.Connection, rest: str, *values: object) -> list[Chat]:
    rows = connection.execute(
        "SELECT id, name, system, pinned, created, updated, leaf, tools FROM chats"
        f" WHERE deleted IS NULL {rest}",
        values,
    )
    return [
        Chat(chat, name, system, bool(pinned), created, updated, leaf, _tools(tools))
        for chat, name, system, pinned, created, updated, leaf, tools in rows
    ]


def numbered(connection: sqlite3.Connection, chat: int) -> Chat | None:
    return next(iter(select(connection, "AND id = ?", chat)), None)


def existing(connection: sqlite3.Connection, chat: int) -> Chat:
    found = numbered(connection, chat)
    if not found:
        raise UserError("This chat has been deleted.", "Start a new chat.")
    return found


def named(connection: sqlite3.Connection, name: str) -> Chat | None:
    return next(iter(select(connection, "AND name_key = ?", _key(name))), None)


def create(connection: sqlite3.Connection, name: str, system: str) -> Chat:
    name, now = checked_name(name), time.time()
    (chat,) = connection.execute(
        "INSERT INTO chats (name, name_key, system, created, updated) VALUES (?, ?, ?, ?, ?)"
        " RETURNING id",
        (name, _key(name), storable(system), now, now),
    ).fetchone()
    search_index.put(connection, chat, None, name)
    return existing(connection, chat)


def set_name(connection: sqlite3.Connection, chat: int, name: str) -> None:
    connection.execute(
        "UPDATE chats SET name = ?, name_key = ? WHERE id = ?", (name, _key(name), chat)
    )
    search_index.put(connection, chat, None, name)


def set_system(connection: sqlite3.Connection, chat: int, system: str) -> None:
    connection.execute("UPDATE chats SET system = ? WHERE id = ?", (storable(system), chat))


def set_tools(connection: sqlite3.Connection, chat: int, tools: ChatTools) -> None:
    stored = json.dumps(vars(tools), default=sorted) if tools != _NO_TOOLS else None
    connection.execute("UPDATE chats SET tools = ? WHERE id = ?", (stored, chat))


def keep_permissions_of(connection: sqlite3.Connection, identities: set[str]) -> None:
    """Also in deleted chats, which may yet be restored."""
    rows = connection.execute("SELECT id, tools FROM chats WHERE tools IS NOT NULL").fetchall()
    for chat, stored in rows:
        if (kept := (tools := _tools(stored)).allowing_only(identities)) != tools:
            set_tools(connection, chat, kept)


def set_leaf(connection: sqlite3.Connection, chat: int, leaf: int | None) -> None:
    connection.execute("UPDATE chats SET leaf = ? WHERE id = ?", (leaf, chat))


def checked_name(name: str) -> str:
    name = _one_line(name)
    if not 0 < len(name) <= LONGEST_NAME:
        raise BadValue(f"A chat's name must have from 1 to {LONGEST_NAME} characters.")
    return name


def unused_name(connection: sqlite3.Connection, name: str) -> str:
    numbered_names = (f"{name[: LONGEST_NAME - 10]} ({n})" for n in itertools.count(2))
    return next(n for n in itertools.chain([name], numbered_names) if not named(connection, n))


def title_for(text: str) -> str:
    """The message's first words. It never starts with a dash, which would read as an option."""
    title = _one_line(text.lstrip()[:1000]).lstrip("-#*>` ")
    if len(title) > _TITLE_LENGTH:
        space = title.rfind(" ", _TITLE_LENGTH // 2, _TITLE_LENGTH + 1)
        title = title[: space if space > 0 else _TITLE_LENGTH].rstrip(",;: ")
    return title or "New chat"


def _tools(stored: str | None) -> ChatTools:
    if not stored:
        return _NO_TOOLS
    try:
        lists = json.loads(stored)
        left_out, allowed = (frozenset(map(tuple, lists[key])) for key in ("left_out", "allowed"))
        return ChatTools(frozenset(lists["servers"]), left_out, allowed)
    except (ValueError, TypeError, KeyError) as error:
        raise sqlite3.DatabaseError("a chat's tools cannot be read") from error


def _one_line(text: str) -> str:
    return " ".join(_NOT_PRINTED.sub(" ", text).split())


def _key(name: str) -> str:
    return name_key(_one_line(name))
