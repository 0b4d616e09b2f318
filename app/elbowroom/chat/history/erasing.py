"""Remove deleted chats from the disk, in short steps so that other writers never wait long."""

import time

from elbowroom.chat.history import messages, search_index
from elbowroom.chat.history.database import Database

_MESSAGES_A_STEP = 100
_PAGES_A_STEP = 100
# SQLite's lock has no queue: without a pause, a waiting writer would never get its turn.
_PAUSE_S = 0.01


def erase_chats(database: Database, doomed: list[int]) -> None:
    """A chat's blank row goes last, so that the next call finishes what a kill cut short."""
    for chat in doomed:
        while _erase_some(database, chat):
            time.sleep(_PAUSE_S)
    # The index only marks words as deleted until it is merged. A negative count starts that.
    pages = -_PAGES_A_STEP
    while _merge_some(database, pages):
        pages = _PAGES_A_STEP
        time.sleep(_PAUSE_S)
    with database.connection() as connection:
        (busy, *_) = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if not busy:
        with database.writing() as connection:
            connection.executemany(
                "DELETE FROM chats WHERE id = ? AND deleted = 0", [(chat,) for chat in doomed]
            )


def _erase_some(database: Database, chat: int) -> bool:
    with database.writing() as connection:
        blanked = connection.execute(
            "UPDATE chats SET name = '', name_key = '', system = '', leaf = NULL, deleted = 0"
            " WHERE id = ? AND deleted IS NOT NULL",
            (chat,),
        )
        if not blanked.rowcount:
            return False
        search_index.remove(connection, chat, None)
        rows = connection.execute(
            "SELECT id FROM messages WHERE chat = ? LIMIT ?", (chat, _MESSAGES_A_STEP)
        ).fetchall()
        messages.erase(connection, chat, [number for (number,) in rows])
        return len(rows) == _MESSAGES_A_STEP


def _merge_some(database: Database, pages: int) -> bool:
    with database.writing() as connection:
        before = connection.total_changes
        connection.execute("INSERT INTO words (words, rank) VALUES ('merge', ?)", (pages,))
        return connection.total_changes - before > 1
