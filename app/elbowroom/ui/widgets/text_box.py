"""Boxes for text, which refuse a paste that is too long rather than stall or cut it."""

from PySide6.QtCore import QMimeData, QPoint, QRegularExpression, Qt, Signal
from PySide6.QtGui import (
    QGuiApplication,
    QKeyEvent,
    QKeySequence,
    QRegularExpressionValidator,
    QTextCursor,
)
from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QToolTip

from elbowroom.chat.attachments import LONGEST_LINE, MOST_CHARACTERS, is_editable

_COPY = QKeySequence.StandardKey.Copy
_REFUSAL = (
    f"Not pasted: this box holds up to {MOST_CHARACTERS:,} characters,"
    f" in lines of up to {LONGEST_LINE:,}."
)
_LONGEST_FIELD = 16_000  # even in emoji, short of the 32,767 UTF-16 units at which Qt cuts a paste


class LineEdit(QLineEdit):
    def __init__(self, text: str = "", hint: str = "") -> None:
        super().__init__(text, placeholderText=hint)
        fits = QRegularExpression(f"(?s).{{0,{_LONGEST_FIELD}}}")
        self.setValidator(QRegularExpressionValidator(fits, self))
        self.inputRejected.connect(self._say_why)

    def _say_why(self) -> None:
        refusal = f"This field holds up to {_LONGEST_FIELD:,} characters, so nothing was added."
        QToolTip.showText(self.mapToGlobal(QPoint()), refusal, self)


class TextBox(QPlainTextEdit):
    """A paste that is too long to edit is refused. Stored text that is, is kept but not shown."""

    refused = Signal(str)

    def __init__(self, hint: str = "") -> None:
        super().__init__(tabChangesFocus=True, placeholderText=hint)
        self._hint = hint
        self._unshown = ""

    @property
    def text(self) -> str:
        return self._unshown or _plain(self.document().toRawText())

    @property
    def is_empty(self) -> bool:
        return not self._unshown and self.document().isEmpty()

    def set_text(self, text: str) -> None:
        self._unshown = "" if is_editable(text) else text
        copy = QKeySequence(_COPY).toString(QKeySequence.SequenceFormat.NativeText)
        note = f"Too long to edit: {len(text):,} characters. {copy} copies it, Delete clears it."
        self.setPlaceholderText(note if self._unshown else self._hint)
        self.setReadOnly(bool(self._unshown))
        self.setPlainText("" if self._unshown else text)

    def can_take(self, paste: str) -> bool:
        """In place of the selection."""
        before, after = self.textCursor(), self.textCursor()
        before.setPosition(before.selectionStart())
        before.movePosition(QTextCursor.MoveOperation.Start, QTextCursor.MoveMode.KeepAnchor)
        after.setPosition(after.selectionEnd())
        after.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
        whole = _plain(before.selectedText()) + paste + _plain(after.selectedText())
        return not self._unshown and is_editable(whole)

    def insertFromMimeData(self, source: QMimeData) -> None:
        if self.can_take(source.text()):
            super().insertFromMimeData(source)
        else:
            self.refused.emit(_REFUSAL)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self._unshown and event.key() in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):
            self.set_text("")
        elif self._unshown and event.matches(_COPY):
            QGuiApplication.clipboard().setText(self._unshown)
        else:
            super().keyPressEvent(event)


def _plain(raw: str) -> str:
    """`toPlainText` would also turn no-break spaces into plain ones."""
    return raw.replace("\u2029", "\n").replace("\u2028", "\n")
