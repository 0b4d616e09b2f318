import json
import subprocess
import sys
from pathlib import Path

import pytest

from elbowroom.chat.presets import Presets
from elbowroom.settings import SETTINGS

APP = Path(__file__).parents[2] / "app"


@pytest.fixture
def presets(home, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(APP))

    def run(*arguments, status=0):
        command = [sys.executable, "-m", "elbowroom", "presets", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        assert (result.returncode, "Traceback" in result.stderr) == (status, False), result.stderr
        return result

    return run


def test_list_prints_one_name_a_line_and_reports_damage_apart(presets):
    Presets().save("[bold]Café[/bold]", {})
    (Presets().folder / "broken.json").write_text("{")
    result = presets("list")
    names = ["Balanced", "Code", "Concise", "Creative", "Precise", "[bold]Café[/bold]"]
    assert result.stdout.splitlines() == names
    assert "broken.json" in result.stderr


def test_show_is_flat_and_imports_again(presets, tmp_path):
    assert "Temperature: 0.2" in presets("show", "precise").stdout
    shown = presets("show", "PRECISE", "--json").stdout
    values = json.loads(shown)
    assert values.keys() == SETTINGS.keys()
    assert (values["temperature"], values["top_p"], values["context"]) == (0.2, 0.9, None)
    (tmp_path / "x.json").write_text(shown)
    presets("import", tmp_path / "x.json", "--name", "Copy")
    assert Presets().get("Copy").values == Presets().get("Precise").values


def test_import_says_what_was_left_out_and_replaces_only_when_told(presets, tmp_path):
    path = tmp_path / "Modelfile"
    path.write_text("PARAMETER seed 1\nPARAMETER mirostat 2")
    assert "mirostat" in presets("import", path, "--name", "Mine").stdout
    path.write_text("PARAMETER seed 2")
    assert "--replace" in presets("import", path, "--name", "mine", status=1).stderr
    assert Presets().get("Mine").changes == {"seed": 1}
    presets("import", path, "--name", "Mine", "--replace")
    path.write_text("PARAMETER top_p 7")
    assert "from 0 to 1" in presets("import", path, "--name", "Mine", "--replace", status=2).stderr
    assert Presets().get("Mine").changes == {"seed": 2}


def test_export_replaces_a_file_only_when_told(presets, tmp_path):
    path = tmp_path / "out.json"
    path.write_text("mine")
    presets("export", "Code", path, status=1)
    assert path.read_text() == "mine"
    assert "folder" in presets("export", "Code", tmp_path, "--replace", status=1).stderr
    presets("export", "Code", path, "--replace")
    assert path.read_text() == presets("export", "Code").stdout


def test_default_rename_and_delete(presets):
    Presets().save("Mine", {})
    presets("default", "starter", "mine")
    presets("rename", "mine", "Ours")
    assert presets("default", "starter").stdout == "Ours\n"
    assert presets("default", "starter", "--clear").stdout == "Balanced\n"
    presets("delete", "ours")
    assert "no preset called 'Ours'" in presets("show", "Ours", status=2).stderr
