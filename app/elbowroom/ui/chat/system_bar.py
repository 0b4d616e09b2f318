"""Shows the system prompt that the open chat keeps, and lets the user change it."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from elbowroom.ui.widgets.controls import ElidedLabel, button, icon_button, row
from elbowroom.ui.widgets.dialogs import Dialog
from elbowroom.ui.widgets.text_box import TextBox

_EDITOR_HEIGHT = 220


class SystemBar(QWidget):
    changed = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._own = self._in_settings = ""
        self.label = ElidedLabel(role="caption")
        self.adopt = button("Use the one in the settings", self._adopt)
        edit = icon_button("pencil-simple", "Edit this chat's system prompt", self._edit)
        parts = self.label, self.adopt, edit
        self.setLayout(row(*parts, spacing=4, margin=(0, 4, 0, 2), grow=self.label))
        self.hide()

    def show_prompts(self, own: str | None, in_settings: str) -> None:
        """`own` is None for a chat that has not begun, which will take the one in the settings."""
        self._own, self._in_settings = own or "", in_settings
        self.label.setText(
            f"System prompt: {own[:400]}" if own else "This chat has no system prompt"
        )
        self.adopt.setVisible(bool(in_settings) and own != in_settings)
        self.setVisible(own is not None and bool(own or in_settings))

    def _adopt(self) -> None:
        self.changed.emit(self._in_settings)

    def _edit(self) -> None:
        editor = TextBox()
        editor.set_text(self._own)
        editor.setFixedHeight(_EDITOR_HEIGHT)
        about = "Instructions that come before this chat. Other chats keep their own."
        dialog = Dialog(
            self, "System prompt", about, "Save", lambda: self.changed.emit(editor.text)
        )
        editor.refused.connect(dialog.show_error)
        dialog.add_field(editor, "System prompt")
        dialog.open()
