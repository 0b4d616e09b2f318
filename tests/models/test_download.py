import json
import os
import random
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.errors import BadValue, Cancelled, UserError
from elbowroom.models.hub import access_token, connection, download
from elbowroom.models.hub.download import download_named, inside
from elbowroom.paths import config_folder
from elbowroom.progress import Cancel
from tests.support import other_apps

hub, user = other_apps.hub, other_apps.user

CONTENT = random.Random(1).randbytes(300_000)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(download, "_PAUSES_S", (0, 0, 0))


@pytest.fixture
def fetch(hub, tmp_path):
    hub.add("o/r", "m.gguf", CONTENT)

    def fetch(*names, on_progress=lambda _: None, cancel=None):
        names = names or ["m.gguf"]
        return download_named("o/r", names, tmp_path / "to", on_progress, cancel or Cancel())

    return fetch


def left(tmp_path):
    return sorted(path.suffix for path in (tmp_path / "to").rglob("*") if path.is_file())


def test_files_arrive_whole_with_progress_over_all_of_them(hub, fetch):
    hub.add("o/r", "deep/é #1.json", b"{}")
    hub.page_size, seen = 1, []
    paths = fetch("m.gguf", "deep/é #1.json", on_progress=seen.append)
    assert [path.read_bytes() for path in paths] == [CONTENT, b"{}"]
    assert [p.done for p in seen] == sorted(p.done for p in seen)
    assert (seen[-1].done, seen[-1].total, seen[-1].unit) == (300_002, 300_002, "bytes")


def test_a_dropped_connection_resumes_as_often_as_it_gains(hub, fetch):
    hub.drops = [40_000] * 7
    assert fetch()[0].read_bytes() == CONTENT
    assert hub.ranges == [f"bytes={start}-299999" for start in range(0, 300_000, 40_000)]


@pytest.fixture
def short_window(monkeypatch):
    monkeypatch.setattr(connection, "_RATE_WINDOW_S", 0.05, raising=False)


@pytest.mark.timeout(10)
@pytest.mark.parametrize("trickles", [[100_000], [0], [50_000, 0, 0, 50_000]])
def test_a_download_that_slows_to_a_trickle_reconnects(hub, fetch, short_window, trickles):
    hub.trickles = list(trickles)
    assert fetch()[0].read_bytes() == CONTENT
    assert len(hub.ranges) > len(trickles)


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_link_that_is_slow_throughout_finishes(hub, fetch, short_window, ignores_ranges):
    hub.add("o/r", "m.gguf", CONTENT[:170])
    hub.trickles, hub.ignores_ranges = [0] * 100, ignores_ranges
    assert fetch()[0].read_bytes() == CONTENT[:170]
    assert len(hub.ranges) <= (1 if ignores_ranges else 9)


def test_a_fall_to_a_small_share_of_the_best_rate_counts_but_a_slow_disk_does_not(monkeypatch):
    now = 0

    def arriving(*sizes):
        nonlocal now
        for size in sizes:
            now += 10
            yield bytes(size)

    monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: now))
    watch = connection._RateWatch()
    for _ in watch.watched(arriving(10**7, 10**6, 10**7)):
        now += 1000
    with pytest.raises(UserError, match="slowed to 10,000 bytes"):
        list(watch.watched(arriving(10**5)))


def test_a_later_call_goes_on_from_a_failed_one(hub, fetch, tmp_path):
    hub.drops = [100_000, 0, 0, 0]
    with pytest.raises(UserError, match=r"connection broke.*98 KiB is kept"):
        fetch()
    assert left(tmp_path) == [".part"]
    assert fetch()[0].read_bytes() == CONTENT
    assert hub.sent == len(CONTENT)


def test_half_of_an_older_version_is_not_joined_to_the_new(hub, fetch, tmp_path):
    hub.drops = [100_000, 0, 0, 0]
    with pytest.raises(UserError):
        fetch()
    hub.add("o/r", "m.gguf", CONTENT[::-1])
    assert fetch()[0].read_bytes() == CONTENT[::-1]
    assert left(tmp_path) == [".gguf"]


def test_a_whole_file_is_not_fetched_again_but_a_damaged_one_is(hub, fetch):
    (path,) = fetch()
    fetch()
    assert hub.sent == len(CONTENT)
    path.write_bytes(bytes(len(CONTENT)))
    assert fetch()[0].read_bytes() == CONTENT


def test_cancel_does_not_wait_for_a_silent_server(hub, fetch, tmp_path):
    hub.stall_at, cancel = 100_000, Cancel()
    threading.Timer(0.3, cancel.set).start()
    with pytest.raises(Cancelled):
        fetch(cancel=cancel)
    assert hub.sent < len(CONTENT)
    assert left(tmp_path) == [".part"]


def test_two_downloads_of_one_file_take_turns(hub, fetch):
    with ThreadPoolExecutor() as pool:
        paths = list(pool.map(lambda _: fetch()[0], range(3)))
    assert paths[0].read_bytes() == CONTENT
    assert hub.sent == len(CONTENT)


@pytest.mark.parametrize("name", ["m.gguf", "config.json"])
def test_a_wrong_checksum_leaves_nothing(hub, fetch, tmp_path, name):
    hub.add("o/r", "config.json", b"{}")
    hub.corrupts = True
    with pytest.raises(UserError, match=f"{name} arrived damaged: its checksum"):
        fetch(name)
    assert left(tmp_path) == []


def test_a_server_that_ignores_ranges_is_named_and_started_again(hub, fetch):
    hub.ignores_ranges, hub.drops, seen = True, [100_000], []
    assert fetch(on_progress=seen.append)[0].read_bytes() == CONTENT
    assert "Server cannot resume: restarting" in {progress.label for progress in seen}


def test_one_that_also_keeps_dropping_is_given_up(hub, fetch):
    hub.ignores_ranges, hub.drops = True, list(range(100_000, 200_000, 1000))
    with pytest.raises(UserError, match="ignores range requests"):
        fetch()


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (401, "o/r is gated or private.*access token"),
        (403, "refused access to o/r.*accept its terms"),
        (404, "o/r was not found"),
        (429, "too many requests.*in 42 seconds"),
        (503, "error 503"),
    ],
)
def test_each_refusal_is_put_into_words(hub, fetch, status, words):
    hub.status = status
    with pytest.raises(UserError, match=words):
        fetch()
    assert len(hub.requests) == 1


@pytest.mark.parametrize("page", [b"<html>Sign in</html>", b"[1]", b'[{"type": "file"}]', b"7"])
def test_an_answer_that_is_not_a_listing(hub, fetch, page):
    hub.page = page
    with pytest.raises(UserError, match="did not answer as a model hub"):
        fetch()


def test_no_network(hub, fetch):
    hub.close()
    with pytest.raises(UserError, match=r"127.0.0.1 cannot be reached.*network connection"):
        fetch()


def test_too_little_disk_space_is_found_before_any_byte(hub, fetch, tmp_path):
    files = hub.repositories["o/r"]
    files["m.gguf"][0]["size"] = shutil.disk_usage(tmp_path).total
    with pytest.raises(UserError, match=r"needs .* of disk space"):
        fetch()
    assert not hub.ranges


def test_the_token_goes_to_the_hub_alone_and_nothing_else_is_told(hub, fetch, monkeypatch):
    hub.token = "hf_secret"
    with pytest.raises(UserError, match="gated"):
        fetch()
    hub.requests.clear()
    monkeypatch.setenv("HF_TOKEN", " hf_secret\n")
    assert fetch()[0].read_bytes() == CONTENT
    sent = {(request.on_hub, request.headers.get("Authorization")) for request in hub.requests}
    assert sent == {(True, "Bearer hf_secret"), (False, None)}
    assert {request.headers["User-Agent"] for request in hub.requests} == {"elbowroom"}


def test_a_stale_token_stops_only_what_needs_one(hub, fetch, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_stale")
    fetch()[0].unlink()
    hub.token = "hf_secret"
    with pytest.raises(UserError, match="did not accept the access token") as refusal:
        fetch()
    assert "hf_stale" not in str(refusal.value)


def test_a_saved_token_is_private_and_belongs_to_one_hub(hub, user, monkeypatch):
    other_apps.put(user / "token", b"hf_of_the_cli\n")
    assert access_token.hub_token() == ""
    access_token.save_token(" hf_secret ")
    assert access_token.hub_token() == "hf_secret"
    stored = config_folder() / "hub-tokens.json"
    assert json.loads(stored.read_bytes()) == {"version": 1, hub.url: "hf_secret"}
    assert sys.platform == "win32" or stored.stat().st_mode & 0o077 == 0
    with pytest.raises(BadValue, match="spaces"):
        access_token.save_token("hf_a\r\nX: y")
    monkeypatch.delenv("HF_ENDPOINT")
    assert access_token.hub_token() == "hf_of_the_cli"


@pytest.mark.parametrize(
    "name", ["../m.gguf", "/m.gguf", "a/../../m.gguf", "..\\m.gguf", "C:m.gguf"]
)
def test_a_name_that_leaves_the_folder_is_refused(hub, fetch, name):
    hub.add("o/r", name, CONTENT)
    with pytest.raises(UserError, match="not safe to save"):
        fetch(name)
    assert not hub.ranges


@given(st.text("./\\:a \0", max_size=8))
def test_no_name_leaves_the_folder(name):
    folder = config_folder()
    try:
        path = inside(folder, name)
    except UserError:
        return
    assert os.path.normpath(path).startswith(f"{folder}{os.sep}")
