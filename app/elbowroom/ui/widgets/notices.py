"""Short messages that float over a page and then go."""

from PySide6.QtCore import QEvent, QObject
from PySide6.QtWidgets import QFrame, QWidget

from elbowroom.ui.background import timer
from elbowroom.ui.style.theme import set_role
from elbowroom.ui.widgets.controls import Label, column, icon_button, row

_WIDEST = 520
_TOP = 60
_LEAST_MS = 3000
_MS_PER_CHARACTER = 70
_MOST_AT_ONCE = 3


class Notices(QFrame):
    def __init__(self, over: QWidget) -> None:
        super().__init__(over)
        self._over = over
        self.texts: list[str] = []
        set_role(self, "notice")
        self._label = Label(wrap=True).selectable()
        dismiss = column(icon_button("x", "Dismiss", self._dismiss), None)
        self.setLayout(row(self._label, dismiss, margin=(14, 6, 6, 6)))
        self.setAccessibleName("Notice")
        self._timer = timer(self, 0, self._expire)
        self.hide()

    def post(self, text: str) -> None:
        if text not in self.texts:
            self.texts = [*self.texts, text][-_MOST_AT_ONCE:]
        whole = "\n\n".join(self.texts)
        self._label.setText(whole)
        self.setAccessibleDescription(whole)
        self._over.installEventFilter(self)
        self._place()
        self.show()
        self.raise_()
        self._timer.start(_LEAST_MS + _MS_PER_CHARACTER * len(whole))

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._place()
        return False

    def _place(self) -> None:
        one_line = self.fontMetrics().size(0, self._label.text()).width() + 72
        width = min(one_line, _WIDEST, self._over.width() - 32)
        self.setGeometry((self._over.width() - width) // 2, _TOP, width, self.heightForWidth(width))

    def _expire(self) -> None:
        if self.underMouse():
            self._timer.start(_LEAST_MS)
        else:
            self._dismiss()

    def _dismiss(self) -> None:
        self.texts = []
        self._over.removeEventFilter(self)
        self.hide()
