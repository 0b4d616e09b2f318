"""How long a huge paste, or a huge stored draft, holds the real window up."""

import json
import tempfile
from pathlib import Path

from PySide6.QtWidgets import QApplication

from elbowroom.paths import data_folder
from elbowroom.settings import ChatSettings
from elbowroom.ui.application import create_application
from elbowroom.ui.form.fields import TextField
from elbowroom.ui.window_state import restored_window
from tests.benchmarks.display import StallMeter, private_display, report, wait
from tests.support import shapes

SHAPES = {"one line": "some words", "with line breaks": "two words\n"}
AFTERMATH_S = 1.5  # counting, saving and searching begin within this time


def stall(measure, action):
    meter = StallMeter()
    result = action()
    wait(AFTERMATH_S)
    report(measure, f"{meter.stop():.0f} ms", "1000 ms")
    return result


def opened(model):
    window = restored_window(model)
    window.show()
    return window


def pastes(window):
    composer = window.workspace.pane.composer
    window.inspector.show_settings(ChatSettings)
    boxes = {
        "message box": composer.box,
        "system prompt": window.findChild(TextField),
        "search": window.sidebar.search,
    }
    for shape, piece in SHAPES.items():
        QApplication.clipboard().setText(piece * 1_000_000)
        for name, box in boxes.items():
            stall(f"Paste 10 MB, {shape}: {name}", box.paste)
            box.clear()
        assert composer.unsent.is_empty
        QApplication.clipboard().setText(piece * 400_000)
        stall(f"Paste 4 MB, {shape}: message box", composer.box.paste)
        assert len(composer.unsent.attachments[0].text) == 4_000_000
        composer.cancel_edit()


def main():
    with private_display(), tempfile.TemporaryDirectory() as folder:
        application = create_application()
        model = shapes.tiny(Path(folder) / "tiny.gguf")
        window = opened(model)
        wait(AFTERMATH_S)
        pastes(window)
        window.close()
        for shape, piece in SHAPES.items():
            text = piece * 1_000_000
            unsent = {"chat": None, "text": text, "files": [], "editing": None, "set_aside": None}
            (data_folder() / "drafts.json").write_text(
                json.dumps({"version": 1, "drafts": [unsent]})
            )
            window = stall(f"Open with a stored draft of 10 MB, {shape}", lambda: opened(model))
            assert window.workspace.pane.composer.unsent.attachments[0].text == text
            window.close()
        application.shutdown()


if __name__ == "__main__":
    main()
