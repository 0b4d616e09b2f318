"""Save a chat to a file of the user's choice."""

import re
from pathlib import Path

from PySide6.QtCore import QStandardPaths, Qt
from PySide6.QtWidgets import QFileDialog, QWidget

from elbowroom.chat.history import Chat, History
from elbowroom.storage import write_atomically


def export_dialog(parent: QWidget, chat: Chat, suffix: str) -> QFileDialog:
    folder = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DocumentsLocation)
    dialog = QFileDialog(parent, "Export the chat", folder, f"*.{suffix}")
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(suffix)
    stem = " ".join(re.sub(r'[\\/:*?"<>|~$%]', " ", chat.name[:60]).split()).strip(". ")
    dialog.selectFile(f"{stem or 'Chat'}.{suffix}")
    return dialog


def export(history: History, chat: Chat, suffix: str, path: Path) -> None:
    from elbowroom.chat.export import as_json, as_markdown

    text = (as_json if suffix == "json" else as_markdown)(history, history.chat(chat.id) or chat)
    write_atomically(path, text.encode(errors="replace"))
