"""A model hub on loopback, with a second origin that serves its files, as the real one has."""

import hashlib
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

BLOCK = 16 * 1024
HASHED_UP_TO = 64 * 1024**2  # larger files are sparse shapes, which no test downloads


@dataclass
class Request:
    path: str
    headers: dict
    on_hub: bool


class MockHub:
    """Set its attributes to make it misbehave."""

    def __init__(self):
        self.repositories = {}
        self.requests = []
        self.sent = 0  # bytes of files
        self.token = None  # files need it
        self.status = None  # answers everything
        self.page = None  # answers everything, with status 200
        self.page_size = 1000
        self.ignores_ranges = False
        self.drops = []  # for each file response in turn: bytes after which it breaks off
        self.stall_at = None  # offset at which a file response waits for `release`
        self.trickles = []  # for each file response in turn: bytes after which 100 come a second
        self.corrupts = False
        self.release = threading.Event()
        self._servers = [self._serve(True), self._serve(False)]
        self.url, self.files_url = (f"http://127.0.0.1:{s.server_port}" for s in self._servers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.release.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def add(self, repository, name, content):
        """`content` is bytes or a path."""
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        data = _read(content, 0, size) if size <= HASHED_UP_TO else b""
        item = {"type": "file", "path": name, "size": size}
        item["oid"] = hashlib.sha1(b"blob %d\0" % size + data).hexdigest()
        if name.endswith((".gguf", ".safetensors")):
            item |= {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
        self.repositories.setdefault(repository, {})[name] = (item, content)

    @property
    def ranges(self):
        return [request.headers.get("Range") for request in self.requests if not request.on_hub]

    def _serve(self, on_hub):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.hub, server.on_hub = self, on_hub
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server


def _read(content, start, length):
    if not isinstance(content, Path):
        return content[start : start + length]
    with content.open("rb") as file:
        file.seek(start)
        return file.read(length)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.hub = self.server.hub
        self.hub.requests.append(Request(self.path, dict(self.headers), self.server.on_hub))
        with suppress(ConnectionError):
            self._route(unquote(urlsplit(self.path).path), parse_qs(urlsplit(self.path).query))

    def _route(self, path, query):
        hub, given = self.hub, self.headers.get("Authorization")
        if hub.status or hub.page:
            return self._answer(hub.status or 200, hub.page or b"", {"Retry-After": "42"})
        if given and given != f"Bearer {hub.token}":
            return self._answer(401)
        if path == "/api/models":
            names = [name for name in hub.repositories if query["search"][0] in name.lower()]
            return self._json([{"id": name, "downloads": 12345} for name in names])
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/(tree|resolve)/[^/]+/?(.*)", path)
        files = hub.repositories.get(match[1]) if match else None
        if files is None or (match[2] == "resolve" and match[3] not in files):
            return self._answer(404)
        if match[2] == "tree":
            start = int(query.get("cursor", [0])[0])
            items, end = [item for item, _ in files.values()], start + hub.page_size
            link = {"Link": f'<{hub.url}{path}?cursor={end}>; rel="next"'} if items[end:] else {}
            return self._json(items[start:end], link)
        if not self.server.on_hub:
            return self._file(*files[match[3]])
        if hub.token and not given:
            return self._answer(401)
        return self._answer(302, headers={"Location": hub.files_url + self.path})

    def _file(self, item, content):
        hub, size = self.hub, item["size"]
        start, end, headers = 0, size, {}
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked and not hub.ignores_ranges:
            start, end = int(asked[1]), min(int(asked[2]) + 1, size)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self._answer(206 if headers else 200, headers=headers | {"Content-Length": end - start})
        stop = min(end, start + hub.drops.pop(0)) if hub.drops else end
        slow_from = start + hub.trickles.pop(0) if hub.trickles else stop
        offset = start
        while offset < stop:
            if hub.stall_at is not None and offset >= hub.stall_at:
                hub.release.wait(30)
            if offset >= slow_from:
                time.sleep(0.01)
            length = min(BLOCK, stop - offset, max(1, slow_from - offset))
            block = _read(content, offset, length)
            if hub.corrupts and offset + len(block) == size:
                block = block[:-1] + bytes([block[-1] ^ 1])
            hub.sent += len(block)
            self.wfile.write(block)
            offset += length

    def _json(self, value, headers=None):
        self._answer(200, json.dumps(value).encode(), headers)

    def _answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
