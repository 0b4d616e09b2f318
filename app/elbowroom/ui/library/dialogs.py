"""The library's questions. None runs an event loop of its own."""

from PySide6.QtWidgets import QLineEdit, QWidget

from elbowroom.models.hub.access_token import hub_endpoint, save_token
from elbowroom.ui.session import Session
from elbowroom.ui.widgets.controls import button
from elbowroom.ui.widgets.dialogs import NameDialog
from elbowroom.ui.widgets.file_dialog import ask_for_file


def ask_for_model(parent: QWidget, session: Session) -> None:
    ask_for_file(parent, "Open a GGUF file", session.choose_model, "GGUF models (*.gguf)")


class TokenDialog(NameDialog):
    def __init__(self, parent: QWidget) -> None:
        about = (
            f"Gated and private models need a read token from {hub_endpoint()}/settings/tokens. "
            "It is kept in a file that only you can read, and sent to that site alone. "
            "HF_TOKEN, if set, comes first."
        )
        super().__init__(parent, "Access token", about, "Save", "", save_token)
        self.field.setEchoMode(QLineEdit.EchoMode.Password)
        self.field.setAccessibleName("Access token")
        self.field.setPlaceholderText("hf_…")
        self.confirm.setEnabled(False)
        self.field.textChanged.connect(lambda text: self.confirm.setEnabled(bool(text.strip())))
        self.buttons.insertWidget(0, button("Forget the saved token", self._forget, "quiet"))

    def _forget(self) -> None:
        self.field.clear()
        self.attempt()
