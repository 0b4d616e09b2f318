"""The entry in a Linux desktop's menu."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from elbowroom import desktop_entry

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="describes Linux desktops")


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    return tmp_path / "share" / "applications" / "elbowroom.desktop"


def test_a_path_stays_one_argument_on_one_line():
    lines = desktop_entry.entry_text(Path('/my "apps"/100% $5\nExec=x/a\\b')).splitlines()
    assert [line for line in lines if "Exec" in line] == [
        r'TryExec=/my "apps"/100% $5\nExec=x/a\\b',
        r'Exec="/my \\"apps\\"/100%% \\$5\nExec=x/a\\\\b" %f',
    ]


def test_it_follows_the_file_keeps_edits_and_stays_removed(entry):
    desktop_entry.follow(Path("/one"))
    assert 'Exec="/one" %f' in entry.read_text()
    entry.write_text(entry.read_text() + "NoDisplay=true\n")
    desktop_entry.follow(Path("/one"))
    assert "NoDisplay" in entry.read_text()
    desktop_entry.follow(Path("/two"))
    assert 'Exec="/two" %f' in entry.read_text()
    desktop_entry.remove()
    desktop_entry.follow(Path("/two"))
    assert not list(entry.parents[1].rglob("elbowroom.*"))


def test_a_folder_that_cannot_be_written_does_not_stop_the_window(entry):
    entry.parents[1].write_text("not a folder")
    desktop_entry.follow(Path("/one"))
    assert not entry.exists()


@pytest.mark.skipif(
    not all(map(shutil.which, ("desktop-file-validate", "update-mime-database"))),
    reason="needs the desktop's tools",
)
def test_the_desktop_offers_it_for_models(entry):
    desktop_entry.add(Path('/Mes applis é/"$x"'))
    assert subprocess.check_output(["desktop-file-validate", entry]) == b""
    assert "application/x-gguf:*.gguf" in (entry.parents[1] / "mime" / "globs2").read_text()
    assert "application/x-gguf=elbowroom.desktop" in entry.with_name("mimeinfo.cache").read_text()
