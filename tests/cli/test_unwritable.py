"""Read-only homes and full disks."""

import ctypes
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from elbowroom.chat.history import History, database
from tests.support import other_apps
from tests.support.asking import COMMAND, elbowroom, environment
from tests.support.chats import exchange

hub, user = other_apps.hub, other_apps.user
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and rlimits")


def obey_permissions():
    """Root does too, once it has no capabilities."""
    for capability in range(3):  # to change owners, and to pass over permissions
        ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)  # PR_CAPBSET_DROP


def fill_disk(room=0):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))


@pytest.fixture(params=["read-only", "full"])
def unwritable(request, home):
    """Runs a command that can write nothing in its home."""

    def run(*arguments):
        if request.param == "full":
            env = environment() | {"PYTHONDONTWRITEBYTECODE": "1"}
            return elbowroom(*arguments, preexec_fn=fill_disk, env=env)
        for path in (home, *home.rglob("*")):
            path.chmod(0o500 if path.is_dir() else 0o400)
        return elbowroom(*arguments, preexec_fn=obey_permissions)

    yield run
    for path in (home, *home.rglob("*")):
        path.chmod(0o700)


@pytest.mark.parametrize("left", ["", "-wal", "-wal -shm"], ids=["closed", "copied", "killed"])
def test_chats_are_read_with_their_newest_messages(unwritable, home, tmp_path, left):
    (home / "data").mkdir()
    with History(tmp_path / "chats.sqlite3") as history:
        exchange(history, "Trip", "Where?", "To Bergen")
        if not left:
            history.close()
        for ending in ["", *left.split()]:
            shutil.copy(f"{history.database.path}{ending}", home / "data")
    assert unwritable("chats", "list").stdout == "Trip\n"
    assert "To Bergen" in unwritable("chats", "export", "Trip").stdout


def test_an_older_history_is_upgraded_in_memory_only(home, monkeypatch):
    with History() as history:
        exchange(history, "Trip", "Where?", "To Bergen")
    before = history.database.path.read_bytes()

    def refuse(_):
        error = database.sqlite3.OperationalError("attempt to write a readonly database")
        error.sqlite_errorcode = database.sqlite3.SQLITE_READONLY
        raise error

    monkeypatch.setattr(database.Database, "_open", refuse)
    monkeypatch.setattr(
        database, "MIGRATIONS", (*database.MIGRATIONS, ("UPDATE chats SET pinned = 1",))
    )
    with History(read_only=True) as history:
        assert [(chat.name, chat.pinned) for chat in history.chats()] == [("Trip", True)]
    assert history.database.path.read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        "chats list",
        "presets list",
        "presets export Code",
        "presets default MODEL",
        "models list",
        "models search",
        "devices",
        "plan MODEL",
        "chat MODEL Hi --max-tokens 1",
    ],
)
def test_a_command_that_only_reads_needs_to_write_nothing(unwritable, tiny_model, command):
    result = unwritable(*(tiny_model if word == "MODEL" else word for word in command.split()))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "command", ["chats export Trip", "presets export Code", "--help", "chat MODEL Hi --json"]
)
def test_output_to_a_full_disk_is_put_into_words(tiny_model, command):
    with History() as history:
        exchange(history, "Trip", "Where?", "To Bergen")
    words = [tiny_model if word == "MODEL" else word for word in command.split()]
    with Path("/dev/full").open("w") as full:
        result = run_with(words, stdout=full)
    assert result.returncode == 1
    assert result.stderr.endswith("Standard output cannot be written: No space left on device.\n")


def run_with(words, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    env = environment() | {"PYTHONDONTWRITEBYTECODE": "1"} | (env or {})
    return subprocess.run([*COMMAND, *words], text=True, env=env, **options)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_only_partly_fits_fails(tmp_path, unbuffered):
    with (tmp_path / "out").open("w") as file:
        env = {"PYTHONUNBUFFERED": unbuffered}
        result = run_with(["--version"], env, stdout=file, preexec_fn=lambda: fill_disk(4))
    assert result.returncode == 1
    assert result.stderr == "Standard output cannot be written: File too large.\n"


def test_closed_output_is_named_and_a_reader_that_has_gone_is_not():
    closed = run_with(["--version"], preexec_fn=lambda: os.close(1))
    assert (closed.returncode, closed.stderr[:33]) == (1, "Standard output cannot be written")
    reader, writer = os.pipe()
    os.close(reader)
    gone = run_with(["--version"], stdout=writer)
    os.close(writer)
    assert (gone.returncode, gone.stderr) == (1, "")


def test_notes_that_cannot_be_written_leave_the_status_as_it_is():
    with Path("/dev/full").open("w") as full:
        assert run_with(["presets", "show", "nope"], stderr=full).returncode == 2


def test_a_download_to_a_full_disk_is_put_into_words(hub, tiny_model):
    hub.add("o/r", "m-Q4_K_M.gguf", tiny_model)
    result = run_with(["models", "pull", "o/r"], preexec_fn=fill_disk)
    assert "temporary files is full" in result.stdout + result.stderr
    assert (result.returncode, "Errno" in result.stderr) == (1, False)


def test_an_export_to_a_full_disk_leaves_the_old_file(tmp_path):
    (path := tmp_path / "code.json").write_text("old")
    result = run_with(["presets", "export", "Code", path, "--replace"], preexec_fn=fill_disk)
    assert (result.returncode, result.stderr) == (1, f"{path} cannot be saved: File too large.\n")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_history_of_format_1_reads_the_same_before_and_after_its_migration(unwritable, home):
    (home / "data").mkdir()
    sample = Path(__file__).parents[1] / "formats" / "1" / "chats.sql"
    with closing(database.sqlite3.connect(home / "data" / "chats.sqlite3")) as connection:
        connection.executescript(sample.read_text("utf-8"))
    before = unwritable("chats", "export", "Killed", "--json")
    assert before.returncode == 0, before.stderr
    for path in (home, *home.rglob("*")):
        path.chmod(0o700)
    assert elbowroom("chats", "export", "Killed", "--json").stdout == before.stdout
