"""The prompt cache: each chat's KV cache on disk, so that reopening it needs no prefill."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import xxhash

from elbowroom.chat.prompt_cache_cleanup import deletion_mark, states_folder
from elbowroom.diagnostics.evidence import Step
from elbowroom.ipc import process
from elbowroom.llamacpp.state_file import read_tokens
from elbowroom.sizes import GIB, MIB
from elbowroom.worker.inference.kv_cache import KvCache, shared_length
from elbowroom.worker.status import StatusReporter

_FORMAT = 3
_MOST_BYTES = 4 * GIB
_QUICK_BYTES = 256 * MIB  # a larger state is written again only once it has grown by an eighth
_WORTH_TOKENS = 32


class PromptCache:
    """Whatever goes wrong here costs only the time to prefill the chat."""

    def __init__(self, key: str, kv_cache: KvCache, status: StatusReporter) -> None:
        self._key, self._kv_cache, self._status = f"{key}.{_FORMAT}", kv_cache, status

    def restore(self, chat: int, prompt: list[int], ends: list[int] | None) -> None:
        """If that leaves much less of the prompt to prefill."""
        kv_cache = self._kv_cache
        have = kv_cache.reusable(prompt, ends)
        for path in self._files(chat) if have + _WORTH_TOKENS < len(prompt) else ():
            with suppress(OSError):
                tokens = read_tokens(path, kv_cache.most_tokens)
                if kv_cache.reusable_from(path, tokens, prompt, ends) < have + _WORTH_TOKENS:
                    continue
                self._status.enter(Step.RESTORING)
                if path.stem.endswith(_checksum(path)) and kv_cache.restore(path, len(tokens)):
                    path.touch()
                else:
                    path.unlink()

    def save(self, chat: int) -> None:
        kv_cache, old = self._kv_cache, self._files(chat)
        with suppress(OSError):
            saved = [read_tokens(path, kv_cache.most_tokens) for path in old]
            kept = max((shared_length(tokens, kv_cache.tokens) for tokens in saved), default=0)
            size, new = kv_cache.context.state_bytes(), len(kv_cache.tokens) - kept
            is_due = new > 0 and (size < _QUICK_BYTES or new > len(kv_cache.tokens) // 8)
            if is_due and len(kv_cache.tokens) >= _WORTH_TOKENS and self._make_room(size, old):
                self._write(chat, old)

    def _write(self, chat: int, outdated: list[Path]) -> None:
        written = process.scratch_file("saved")
        try:
            if self._kv_cache.save(written):
                name = f"{chat}-{self._key}-{_checksum(written)}.state"
                path = written.replace(states_folder() / name)
                gone = {*outdated, path} if deletion_mark(chat).exists() else {*outdated} - {path}
                for state in gone:
                    state.unlink(missing_ok=True)
        finally:
            written.unlink(missing_ok=True)

    def _files(self, chat: int) -> list[Path]:
        try:
            return list(states_folder().glob(f"{chat}-{self._key}-*.state"))
        except OSError:
            return []

    def _make_room(self, size: int, outdated: list[Path]) -> bool:
        """The states that were used longest ago go first. Most of the free disk is left alone."""
        folder = states_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files = {path: path.stat() for path in folder.glob("*.state") if path not in outdated}
        held = sum(status.st_size for status in files.values())
        room = min(_MOST_BYTES, (shutil.disk_usage(folder).free + held) // 4)
        if size > room:
            return False
        for path in sorted(files, key=lambda path: files[path].st_mtime):
            if held + size > room:
                path.unlink()
                held -= files[path].st_size
        return True


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
