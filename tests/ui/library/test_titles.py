from pathlib import Path
from types import SimpleNamespace

import pytest

from elbowroom.models.library.scan import shown_title, title_of
from tests.support.window import wait_for


@pytest.mark.parametrize(
    ("path", "header", "shown"),
    [
        ("Downloads/model.gguf", "Smol 135M", "Smol 135M"),
        ("Downloads/ggml-model-q4_0.gguf", "Smol 135M", "Smol 135M"),
        ("Downloads/model.gguf", "model", "Downloads"),
        ("Llama-3-8B/model.gguf", "Merged", "Llama-3-8B"),
        ("Downloads/mine.gguf", "Smol 135M", "mine"),
    ],
)
def test_the_most_telling_name_is_shown(path, header, shown):
    assert shown_title(title_of(Path(path)), Path(path), SimpleNamespace(name=header)) == shown


def test_the_picker_and_its_list_agree(qtbot, start, chat_model, tmp_path):
    (tmp_path / "Downloads").mkdir()
    (path := tmp_path / "Downloads" / "model.gguf").symlink_to(chat_model)
    window = start(path)
    picker = window.workspace.models
    wait_for(qtbot, lambda: window.session.info)
    assert picker.title == window.session.info.name
    picker.open_list()
    rows = picker.popup.rows.model()
    wait_for(qtbot, lambda: rows.index(0, 0).data() == picker.title)
    picker.popup.hide()
