"""The window's files as the first release stored them."""

import json
from pathlib import Path

from elbowroom.chat.attachments import Attachment
from elbowroom.chat.history import History
from elbowroom.chat.unsent_storage import unsent_path
from elbowroom.settings import DEFAULTS
from elbowroom.sizes import GIB
from elbowroom.ui.style import theme
from elbowroom.ui.window_state import read_window_state, window_state_path
from tests.support.chats import exchange
from tests.support.other_apps import put

SAMPLES = Path(__file__).parents[1] / "formats" / "1"


def test_the_window_and_its_unsent_messages_open_whole(start, endless_model):
    with History() as history:
        asked = exchange(history, "old", "Q", "A").asked
    text = (SAMPLES / "window.json").read_text("utf-8")
    text = text.replace('"/user/Modèles/tiny.gguf"', json.dumps(str(endless_model)))
    put(window_state_path(), text.encode())
    put(unsent_path(), (SAMPLES / "drafts.json").read_bytes())
    last, window = read_window_state(), start()
    assert (last.sidebar_width, last.inspector_width) == (250, 400)
    # Qt declines a geometry from a screen of another width, and the sample's was 700 pixels wide.
    here = last.geometry.replace(f"{700:08x}", f"{window.screen().size().width():08x}")
    assert window.restoreGeometry(bytes.fromhex(here))
    assert window.session.model == endless_model
    assert window.session.values == DEFAULTS | {
        "context": 768,
        "kv_type": "q8_0",
        "memory_limit": 2 * GIB,
        "temperature": 0.25,
        "stop": ("\n\n",),
        "system": "Sois bref.",
    }
    assert (window.workspace.presets.name, theme.current().mode) == ("Precise", "dark")
    assert window.left.isHidden() and window.inspector.isVisible()
    pane = window.workspace.pane
    unsent = pane.composer.unsent
    assert (unsent.text, unsent.editing.id, unsent.set_aside.text) == (
        "Q, edited",
        asked.id,
        "Set aside",
    )
    pane.new_chat()
    unsent = pane.composer.unsent
    assert (unsent.text, unsent.attachments) == (
        "Une idée",
        (Attachment("notes.txt", "trains only"),),
    )
