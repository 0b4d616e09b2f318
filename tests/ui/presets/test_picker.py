import json

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QLineEdit

from elbowroom.chat.presets import Presets
from elbowroom.settings import DEFAULTS
from elbowroom.ui.presets.picker import PresetPicker
from elbowroom.ui.widgets.dialogs import Dialog

# Menus and dialogs ask for things that the offscreen platform lacks.
pytestmark = pytest.mark.qt_log_ignore("^This plugin does not support", extend=True)

DEFAULT_FOR_MODEL = "Use by default for this model"


@pytest.fixture
def build(qtbot, session):
    def build():
        picker = PresetPicker(session)
        qtbot.addWidget(picker)
        picker.show()
        return picker

    return build


@pytest.fixture
def picker(build):
    return build()


@pytest.fixture
def models(tmp_path):
    """A default goes by path, so these need not be models that load."""
    return tmp_path / "a.gguf", tmp_path / "b.gguf"


def items(picker):
    menu = picker.menu()
    menu.popup(picker.pos())
    menu.close()
    return {action.text(): action for action in menu.actions()}


def click(picker, text):
    action = items(picker)[text]
    assert action.isEnabled()
    action.trigger()


def shown(picker, kind=Dialog):
    (dialog,) = [child for child in picker.findChildren(kind) if child.isVisible()]
    return dialog


def enter_name(qtbot, picker, name):
    field = shown(picker).field
    field.setText(name)
    qtbot.keyClick(field, Qt.Key.Key_Return)


def pick_file(picker, path):
    dialog = shown(picker.window(), QFileDialog)
    dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
    dialog.accept()


def test_choosing_a_preset_replaces_the_last_ones_settings(picker, session):
    Presets().save("Long", {"context": 8192, "seed": 3})
    click(picker, "Long")
    assert session.values == DEFAULTS | {"context": 8192, "seed": 3}
    click(picker, "Precise")
    assert (picker.name, picker.text()) == ("Precise", "Precise")
    assert session.values == Presets().get("Precise").values
    assert [text for text, action in items(picker).items() if action.isChecked()] == ["Precise"]


def test_load_settings_made_by_hand_outlast_a_choice(picker, session):
    session.set_values({"memory_limit": "1g"})
    click(picker, "Precise")
    assert (session.values["memory_limit"], session.values["temperature"]) == (2**30, 0.2)
    assert picker.text() == "Precise (edited)"
    click(picker, "Revert changes")
    assert (picker.text(), session.values["memory_limit"]) == ("Precise", None)


def test_unsaved_changes_can_be_brought_back_after_a_choice(picker, session):
    session.set_values({"system": "An hour's work"})
    click(picker, "Code")
    click(picker, "Precise")
    click(picker, "Bring back unsaved changes")
    assert session.values == DEFAULTS | {"system": "An hour's work"}
    assert picker.text() == "Balanced (edited)"
    assert "Bring back unsaved changes" not in items(picker)


def test_save_as_save_rename_and_delete(qtbot, picker, session):
    session.set_values({"seed": 1, "system": "Be brief.\n"})
    assert not any(items(picker)[text].isEnabled() for text in ("Save", "Rename…", "Delete…"))
    click(picker, "Save as…")
    enter_name(qtbot, picker, "Mine")
    assert picker.text() == "Mine"
    session.set_values({"seed": 2})
    assert picker.text() == "Mine (edited)"
    click(picker, "Save")
    click(picker, "Rename…")
    enter_name(qtbot, picker, "<b>R&D</b>")
    assert picker.text() == "<b>R&&D</b>"
    assert Presets().get("<b>r&d</b>").changes == {"seed": 2, "system": "Be brief."}
    click(picker, "Delete…")
    qtbot.keyClick(shown(picker), Qt.Key.Key_Return)
    assert Presets().find("<b>R&D</b>")
    click(picker, "Delete…")
    shown(picker).confirm.click()
    assert Presets().find("<b>R&D</b>") is None
    assert (picker.text(), session.values["seed"]) == ("Balanced (edited)", 2)


def test_a_taken_name_keeps_the_dialog_open_and_the_preset_as_it_was(qtbot, picker):
    Presets().save("Mine", {"seed": 1})
    click(picker, "Save as…")
    enter_name(qtbot, picker, "MINE")
    assert "already a preset called 'Mine'" in shown(picker).error.text()
    assert Presets().get("Mine").changes == {"seed": 1}


def test_a_default_comes_and_goes_with_its_model(picker, session, models):
    assert not items(picker)[DEFAULT_FOR_MODEL].isEnabled()
    session.choose_model(models[0])
    click(picker, "Code")
    click(picker, DEFAULT_FOR_MODEL)
    session.choose_model(models[1])
    assert (picker.name, session.values) == ("Balanced", DEFAULTS)
    session.choose_model(models[0])
    assert (picker.name, session.values) == ("Code", Presets().get("Code").values)
    assert items(picker)[DEFAULT_FOR_MODEL].isChecked()
    click(picker, DEFAULT_FOR_MODEL)
    assert Presets().default_for(models[0]) is None


def test_a_default_does_not_replace_restored_settings(qtbot, build, session, chat_model):
    Presets().set_default(chat_model, "Code")
    session.choose_model(chat_model)
    session.set_values({"temperature": 1.5})
    picker = build()
    picker.restore("Precise")
    qtbot.waitUntil(lambda: bool(session.info or session.failure), timeout=30_000)
    assert session.failure is None
    assert (picker.text(), session.values) == ("Precise (edited)", DEFAULTS | {"temperature": 1.5})


def test_a_damaged_preset_is_reported_and_the_rest_still_work(qtbot, picker, session):
    Presets().save("Mine", {})
    (path,) = Presets().folder.iterdir()
    path.write_text("{")
    with qtbot.waitSignal(session.notice) as notice:
        picker.restore("Mine")
    assert (str(path) in notice.args[0], picker.name) == (True, "Balanced")
    click(picker, "1 file cannot be read…")
    assert str(path) in shown(picker).text.text()


def test_an_import_is_chosen_and_says_what_was_left_out(picker, session, tmp_path):
    path = tmp_path / "Pirate.Modelfile"
    path.write_text("SYSTEM Arr\nPARAMETER mirostat 2")
    click(picker, "Import…")
    pick_file(picker, path)
    assert (picker.name, session.values["system"]) == ("Pirate", "Arr")
    assert "mirostat" in shown(picker).text.text()


def test_a_bad_import_says_why_and_changes_nothing(picker, session, tmp_path):
    path = tmp_path / "Modelfile"
    path.write_text("SYSTEM Arr\nPARAMETER top_p 7")
    click(picker, "Import…")
    pick_file(picker, path)
    assert "from 0 to 1" in shown(picker).text.text()
    assert (picker.name, session.values) == ("Balanced", DEFAULTS)


def test_an_export_holds_the_settings_in_use(picker, session, tmp_path):
    session.set_values({"seed": 4})
    click(picker, "Export…")
    pick_file(picker, tmp_path / "out.json")
    exported = json.loads((tmp_path / "out.json").read_text())
    assert exported == {"version": 1, "name": "Balanced", "seed": 4}


def test_a_dialog_acts_on_the_preset_that_it_names(picker, session, models):
    Presets().set_default(models[0], Presets().save("Keep", {}).name)
    Presets().save("Drop", {})
    click(picker, "Drop")
    click(picker, "Delete…")
    session.choose_model(models[0])
    shown(picker).confirm.click()
    assert (Presets().find("Drop"), Presets().get("Keep").name) == (None, picker.name)
