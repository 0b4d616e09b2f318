"""Ask for files and folders without stopping the event loop."""

import re
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QStandardPaths, Qt
from PySide6.QtWidgets import QFileDialog, QToolButton, QWidget

from elbowroom.ui.icons import icon

_Chosen = Callable[[Path], object]
_LONGEST_STEM = 60
# Where the desktop has no dialog of its own, Qt's has black icons, even on a dark background.
_ICONS = {
    "backButton": "arrow-left",
    "forwardButton": "arrow-right",
    "toParentButton": "arrow-up",
    "newFolderButton": "folder-plus",
    "listModeButton": "squares-four",
    "detailModeButton": "list",
}


def ask_for_file(parent: QWidget, title: str, chosen: _Chosen, kinds: str = "") -> None:
    dialog = _dialog(parent, title, QFileDialog.FileMode.ExistingFile)
    if kinds:
        dialog.setNameFilters([kinds, "All files (*)"])
    _ask_for_one(dialog, chosen)


def ask_for_files(parent: QWidget, title: str, chosen: Callable[[list[Path]], object]) -> None:
    dialog = _dialog(parent, title, QFileDialog.FileMode.ExistingFiles)
    dialog.filesSelected.connect(lambda names: chosen([Path(name) for name in names]))
    _open(dialog)


def ask_for_folder(parent: QWidget, title: str, chosen: _Chosen) -> None:
    dialog = _dialog(parent, title, QFileDialog.FileMode.Directory)
    dialog.setOption(QFileDialog.Option.ShowDirsOnly)
    _ask_for_one(dialog, chosen)


def ask_where_to_save(parent: QWidget, title: str, chosen: _Chosen, name: str, suffix: str) -> None:
    """`name` may be any text: what a file's name cannot hold is left out."""
    dialog = _dialog(parent, title, QFileDialog.FileMode.AnyFile)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDirectory(
        QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DocumentsLocation)
    )
    dialog.setDefaultSuffix(suffix)
    stem = " ".join(re.sub(r'[\\/:*?"<>|~$%]', " ", name[:_LONGEST_STEM]).split()).strip(". ")
    dialog.selectFile(f"{stem or 'Untitled'}.{suffix}")
    _ask_for_one(dialog, chosen)


def _dialog(parent: QWidget, title: str, mode: QFileDialog.FileMode) -> QFileDialog:
    # As the child of a control, it would take on that control's style.
    dialog = QFileDialog(parent.window(), title)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setFileMode(mode)
    return dialog


def _open(dialog: QFileDialog) -> None:
    dialog.open()
    for name, picture in _ICONS.items():
        if button := dialog.findChild(QToolButton, name):
            button.setIcon(icon(picture))


def _ask_for_one(dialog: QFileDialog, chosen: _Chosen) -> None:
    dialog.fileSelected.connect(lambda name: chosen(Path(name)))
    _open(dialog)
