"""The window's server settings on disk."""

import json
import sys
from pathlib import Path

import pytest

from elbowroom.server.options import (
    ServerOptions,
    StoredServer,
    read_stored,
    stored_path,
    write_stored,
)
from elbowroom.storage import UnreadableFile
from tests.support.other_apps import put

SAMPLE = (Path(__file__).parents[1] / "formats" / "1" / "server.json").read_bytes()
WHOLE = StoredServer(
    True,
    ServerOptions(
        "0.0.0.0", 5005, "not-a-real-key", ("http://localhost:3000",), ("desk.local",), 2.5
    ),
)


def test_it_is_off_and_local_at_first():
    stored = read_stored()
    assert not stored.is_on and stored.options.is_local


@pytest.mark.parametrize("content", [SAMPLE, b"\xef\xbb\xbf" + SAMPLE.replace(b"\n", b"\r\n")])
def test_format_1_opens_whole(content):
    put(stored_path(), content)
    assert read_stored() == WHOLE


def test_only_the_user_can_read_the_key():
    put(stored_path(), SAMPLE).chmod(0o644)
    write_stored(WHOLE)
    assert read_stored() == WHOLE
    assert sys.platform == "win32" or stored_path().stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "change",
    [{"key": ""}, {"key": None}, {"on": "no"}, {"port": True}, {"hosts": "a"}, {"version": 2}],
)
def test_a_file_that_cannot_be_used_is_reported_and_kept(change):
    content = json.dumps(json.loads(SAMPLE) | change).encode()
    put(stored_path(), content)
    with pytest.raises(UnreadableFile, match=r"server\.json"):
        write_stored(StoredServer())
    assert stored_path().read_bytes() == content
