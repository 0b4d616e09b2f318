"""A real model does a task of two steps in the window, with mcp-server-time.

./run bench mcp_window MODEL.gguf
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from PySide6.QtCore import QEventLoop, QTimer

from elbowroom.chat.messages import ToolCall, ToolResult
from elbowroom.chat.tools.config import ServerConfig
from elbowroom.chat.tools.store import save_servers
from elbowroom.ui.application import create_application
from elbowroom.ui.window_state import restored_window

# Asked more loosely, a model of 350M makes both calls at once, and guesses the time.
TASK = (
    "Use get_current_time for Europe/London. Wait for the result. When you know the time, "
    "call convert_time with that HH:MM time, from Europe/London to Asia/Tokyo."
)
TIME = ServerConfig("time", sys.executable, ("-m", "mcp_server_time"))


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        QTimer.singleShot(20, (loop := QEventLoop()).quit)
        loop.exec()


def do_task(window, on_asked=lambda: None):
    """Allows each call once, and gives the reply."""
    pane = window.workspace.pane
    pane.composer.box.set_text(TASK)
    pane.composer.box.submitted.emit()
    recorder, card = pane.replies.running, pane.composer.approval
    while pane.replies.running:
        until(lambda: card.is_armed or not pane.replies.running)
        if card.is_armed:
            on_asked()
            card.buttons["once"].click()
    return recorder.reply


def main(model):
    create_application()
    save_servers([TIME])
    window = restored_window(model)
    window.show()
    window.start_slow_parts()
    window.session.set_values({"temperature": 0})
    tools = window.workspace.pane.tools
    tools.switch(TIME.name, True)
    until(lambda: tools.tokens)
    reply = do_task(window)
    print(f"{len(tools.offered)} tools take {tools.tokens} tokens.")
    for part in reply.parts:
        print(f"{type(part).__name__}: {getattr(part, 'name', '')} {' '.join(part.text.split())}")
    window.close()
    calls = [part for part in reply.parts if isinstance(part, ToolCall)]
    results = [part for part in reply.parts if isinstance(part, ToolResult)]
    assert [call.name for call in calls] == ["get_current_time", "convert_time"]
    first, second = (json.loads(result.text) for result in results)
    assert second["source"]["datetime"][11:16] == first["datetime"][11:16]
    assert second["target"]["datetime"][11:16] in reply.text


if __name__ == "__main__":
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    with tempfile.TemporaryDirectory() as home:
        os.environ["ELBOWROOM_HOME"] = home
        main(Path(sys.argv[1]))
