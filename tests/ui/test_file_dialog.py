from PySide6.QtWidgets import QFileDialog, QToolButton, QWidget

from elbowroom.ui.style import theme
from elbowroom.ui.widgets.file_dialog import ask_for_folder


def test_a_folder_is_chosen_with_arrows_that_show_in_the_dark(qtbot, tmp_path):
    theme.current().set_mode("dark")
    qtbot.addWidget(parent := QWidget())
    chosen = []
    ask_for_folder(parent, "Folder", chosen.append)
    dialog = parent.findChild(QFileDialog)
    arrow = dialog.findChild(QToolButton, "toParentButton").icon().pixmap(64).toImage()
    assert arrow.pixelColor(32, 32).name() == theme.colours().muted
    dialog.setDirectory(str(tmp_path))
    dialog.accept()
    assert chosen == [tmp_path]
