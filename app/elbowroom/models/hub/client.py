"""What a model hub holds: repositories, and their files with sizes and checksums."""

import json
import re
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from elbowroom.errors import UserError
from elbowroom.models.hub.connection import ByteChunk, Connection
from elbowroom.models.hub.repository_models import RemoteFile
from elbowroom.progress import Cancel
from elbowroom.sizes import MIB

_MOST_PAGES = 50
_LARGEST_PAGE = 16 * MIB
_RESULTS = 40


@dataclass(frozen=True)
class Repository:
    name: str
    downloads: int


class Hub(AbstractContextManager["Hub"]):
    """The hub that `HF_ENDPOINT` names, or Hugging Face."""

    def __init__(self) -> None:
        self._connection = Connection()

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def search(self, words: str, cancel: Cancel) -> list[Repository]:
        """Repositories with GGUF files, the most downloaded first."""
        query = urlencode(
            {"search": words, "filter": "gguf", "sort": "downloads", "limit": _RESULTS}
        )
        page = next(self._pages(f"/api/models?{query}", "The model search", cancel))
        try:
            return [Repository(str(item["id"]), int(item.get("downloads") or 0)) for item in page]
        except (KeyError, TypeError, ValueError):
            raise self._not_a_hub() from None

    def files(self, repository: str, revision: str, cancel: Cancel) -> list[RemoteFile]:
        path = f"/api/models/{quote(repository)}/tree/{quote(revision, safe='')}?recursive=true"
        try:
            return [
                RemoteFile(repository, revision, str(item["path"]), _size(item), _checksum(item))
                for page in self._pages(path, repository, cancel)
                for item in page
                if item["type"] == "file"
            ]
        except (KeyError, TypeError, ValueError, AttributeError):
            raise self._not_a_hub() from None

    def read(self, file: RemoteFile, span: range, cancel: Cancel) -> Generator[ByteChunk]:
        path = f"{quote(file.repository)}/resolve/{quote(file.revision, safe='')}"
        url = f"{self._connection.endpoint}/{path}/{quote(file.name)}"
        return self._connection.get(url, f"{file.repository}/{file.name}", cancel, span)

    def _pages(self, path: str, subject: str, cancel: Cancel) -> Iterator[Any]:
        url = self._connection.endpoint + path
        for _ in range(_MOST_PAGES):
            body, next_page = bytearray(), ""
            with closing(self._connection.get(url, subject, cancel)) as pieces:
                for piece in pieces:
                    body += piece.data
                    next_page = piece.next_page
                    if len(body) > _LARGEST_PAGE:
                        raise self._not_a_hub()
            try:
                page = json.loads(body)
            except (ValueError, RecursionError):
                raise self._not_a_hub() from None
            yield page
            if not next_page:
                return
            # A mirror passes on links to the hub that it copies: keep only the cursor.
            url = f"{url.partition('?')[0]}?{next_page.partition('?')[2]}"
        raise UserError(f"{subject} has too many files to list (over {_MOST_PAGES} pages).")

    def _not_a_hub(self) -> UserError:
        return UserError(
            f"{self._connection.endpoint} did not answer as a model hub does.",
            "If this network has a sign-in page, open it in a browser first.",
        )


def _size(item: dict[str, Any]) -> int:
    size = int(item["size"])
    if not 0 <= size < 2**60:
        raise ValueError("not a size")
    return size


def _checksum(item: dict[str, Any]) -> str:
    # For a large file, the outer `oid` is only that of its pointer.
    digest = str((item.get("lfs") or item).get("oid", "")).lower()
    return digest if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", digest) else ""
