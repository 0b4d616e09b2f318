"""The file of unsent messages, which several windows may share.

Each attachment's text is in a file of its own, named by its checksum, so that saving what is typed
never writes it again. Format 1 had the text in the list itself.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elbowroom.chat.attachments import Attachment
from elbowroom.paths import data_folder
from elbowroom.storage import (
    UnreadableFile,
    locked_briefly,
    read_versioned,
    write_atomically,
    write_versioned,
)

_VERSION = 2


@dataclass(frozen=True)
class StoredUnsent:
    chat: int | None  # None is the one that has not begun
    text: str
    attachments: tuple[Attachment, ...] = ()
    editing: int | None = None  # a message's number
    set_aside: "StoredUnsent | None" = None  # what was in the box before the edit began


def unsent_path() -> Path:
    return data_folder() / "drafts.json"


class UnsentFile:
    """One window's unsent messages, of which a chat may have several. Raises `UserError`."""

    def __init__(self) -> None:
        self._path = unsent_path()
        self._folder = self._path.with_name("draft-attachments")
        self._last: list[StoredUnsent] = []  # as this window last read or saved them
        self._own: set[StoredUnsent] = set()  # those of them that were written in this window
        self._checksums: dict[str, str] = {}  # by text
        self.missing: list[str] = []  # the names of attachments whose text could not be read

    def open(self) -> list[StoredUnsent]:
        self._last = self._read()
        return self._last

    def save(self, unsent_messages: list[StoredUnsent]) -> None:
        """Replace this window's unsent messages, and leave those of other windows.

        One that was only read here, and has since been sent from another window, stays gone.
        """
        own = {each for each in unsent_messages if each in self._own or each not in self._last}
        if not own and set(unsent_messages) == set(self._last):
            return
        with locked_briefly(self._path):
            stored = self._read()
            others = [each for each in stored if each not in self._last + unsent_messages]
            merged = others + [each for each in unsent_messages if each in own or each in stored]
            if merged != stored:
                self._write(merged)
        self._last, self._own = unsent_messages, own

    def _read(self) -> list[StoredUnsent]:
        content = read_versioned(self._path, _VERSION)
        try:
            entries = [] if content is None else content["drafts"]
            return [self._restored(each["chat"] and int(each["chat"]), each) for each in entries]
        except (KeyError, TypeError, ValueError):
            raise UnreadableFile(f"{self._path} is damaged.") from None

    def _restored(self, chat: int | None, entry: dict[str, Any]) -> StoredUnsent:
        return StoredUnsent(
            chat,
            str(entry["text"]),
            tuple(filter(None, map(self._attachment, entry["files"]))),
            int(entry["editing"]) if entry["editing"] else None,
            self._restored(chat, entry["set_aside"]) if entry["set_aside"] else None,
        )

    def _attachment(self, entry: dict[str, str] | list[str]) -> Attachment | None:
        if isinstance(entry, list):  # format 1
            name, text = entry
            return Attachment(str(name), str(text))
        name, checksum = str(entry["name"]), bytes.fromhex(entry["sha256"]).hex()
        if known := next((text for text, c in self._checksums.items() if c == checksum), None):
            return Attachment(name, known)
        try:
            text = (self._folder / checksum).read_bytes().decode()
        except (FileNotFoundError, UnicodeDecodeError):
            self.missing.append(name)
            return None
        except OSError as error:
            raise UnreadableFile(f"{self._folder} cannot be read: {error.strerror}.") from None
        self._checksums[text] = checksum
        return Attachment(name, text)

    def _write(self, unsent_messages: list[StoredUnsent]) -> None:
        """In an order that leaves every listed attachment on the disk, wherever it is cut off."""
        listed: set[str] = set()
        entries = [{"chat": each.chat, **self._entry(each, listed)} for each in unsent_messages]
        self._checksums = {text: c for text, c in self._checksums.items() if c in listed}
        write_versioned(self._path, _VERSION, {"drafts": entries})
        with suppress(OSError):  # The next save tries again.
            for file in list(self._folder.iterdir()):
                if file.name not in listed:
                    file.unlink()

    def _store(self, text: str) -> str:
        """Gives its checksum."""
        checksum = self._checksums.get(text)
        if not (checksum and (self._folder / checksum).is_file()):
            content = text.encode(errors="replace")
            checksum = self._checksums[text] = hashlib.sha256(content).hexdigest()
            write_atomically(self._folder / checksum, content)
        return checksum

    def _entry(self, unsent: StoredUnsent, listed: set[str]) -> dict[str, Any]:
        """Stores its attachments, and adds their checksums to `listed`."""
        files = [{"name": a.name, "sha256": self._store(a.text)} for a in unsent.attachments]
        listed.update(file["sha256"] for file in files)
        aside = unsent.set_aside and self._entry(unsent.set_aside, listed)
        return {"text": unsent.text, "files": files, "editing": unsent.editing, "set_aside": aside}
