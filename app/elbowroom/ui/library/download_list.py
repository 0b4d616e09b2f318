"""A card for each download, with its progress and what can be done about it."""

from PySide6.QtWidgets import QFrame, QWidget

from elbowroom.ui.library.downloads import Downloads, Transfer
from elbowroom.ui.style.theme import set_role
from elbowroom.ui.widgets.controls import ElidedLabel, Label, button, column, row
from elbowroom.ui.widgets.progress import ProgressBar

_STEPS = 1000


class DownloadList(QWidget):
    def __init__(self, downloads: Downloads, parent: QWidget) -> None:
        super().__init__(parent)
        self._downloads = downloads
        self.cards: dict[str, DownloadCard] = {}
        self._column = column()
        self.setLayout(self._column)
        downloads.changed.connect(self._update)
        self._update()

    def _update(self) -> None:
        transfers = self._downloads.transfers
        for key in self.cards.keys() - transfers.keys():
            card = self.cards.pop(key)
            card.hide()
            card.deleteLater()
        for key, transfer in transfers.items():
            if key not in self.cards:
                self.cards[key] = DownloadCard(self._downloads, transfer)
                self._column.addWidget(self.cards[key])
            self.cards[key].show_transfer(transfer)
        self.setVisible(bool(transfers))


class DownloadCard(QFrame):
    def __init__(self, downloads: Downloads, transfer: Transfer) -> None:
        super().__init__()
        set_role(self, "card")
        self._downloads, self._transfer = downloads, transfer
        self.status = Label(wrap=True)
        self._bar = ProgressBar(f"Download of {transfer.title}")
        self.toggle = button("", self._toggle)
        self.discard = button("Discard", lambda: downloads.discard(self._transfer), "quiet")
        self.discard.setToolTip("Delete what has arrived")
        texts = column(ElidedLabel(transfer.title, "strong"), self._bar, self.status, spacing=6)
        layout = row(texts, self.discard, self.toggle, spacing=12, margin=12)
        layout.setStretch(0, 1)
        self.setLayout(layout)

    def show_transfer(self, transfer: Transfer) -> None:
        self._transfer = transfer
        running, progress = transfer.cancel is not None, transfer.progress
        self.status.setText(transfer.status)
        set_role(self.status, "danger" if transfer.error else "caption")
        self._bar.setMaximum(0 if running and not progress.total else _STEPS)
        self._bar.setValue(round(progress.fraction * _STEPS))
        self._bar.setVisible(not transfer.error)
        self.toggle.setText("Cancel" if running else "Try again" if transfer.error else "Resume")
        self.discard.setVisible(not running)

    def _toggle(self) -> None:
        if self._transfer.cancel:
            self._downloads.pause(self._transfer)
        else:
            self._transfer.resume()
