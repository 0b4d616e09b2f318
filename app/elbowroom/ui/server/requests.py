"""Recent requests, newest first, with the details of the one that is selected."""

import time

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHeaderView, QPlainTextEdit, QTreeWidget, QTreeWidgetItem, QWidget

from elbowroom.server.activity import RequestRecord
from elbowroom.ui.server.hosting import MOST_RECORDS, Hosting
from elbowroom.ui.style.icons import icon
from elbowroom.ui.style.theme import set_role
from elbowroom.ui.widgets.controls import column

_COLUMNS = {"Time": 9, "Client": 19, "Model": 0, "In": 8, "Out": 7, "Result": 13}  # in digits
_MODEL, _COUNTS, _RESULT = 2, (3, 4), 5
_DETAILS = Qt.ItemDataRole.UserRole
_DETAIL_LINES = 4
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class RequestsPage(QWidget):
    def __init__(self, hosting: Hosting) -> None:
        super().__init__()
        self.table = table = set_role(QTreeWidget(), "bare")
        table.setAccessibleName("Recent requests")
        table.setHeaderLabels(list(_COLUMNS))
        table.setRootIsDecorated(False)
        table.setUniformRowHeights(True)
        table.setAllColumnsShowFocus(True)
        table.setStyleSheet("QTreeView::item { padding: 3px 5px; }")
        table.header().setStretchLastSection(False)
        table.header().setSectionResizeMode(_MODEL, QHeaderView.ResizeMode.Stretch)
        for at, digits in enumerate(_COLUMNS.values()):
            table.setColumnWidth(at, self.fontMetrics().horizontalAdvance("0" * digits) + 8)
        for at in _COUNTS:
            table.headerItem().setTextAlignment(at, _RIGHT)
        self.details = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.details.setAccessibleName("Details of the request")
        self.details.setPlaceholderText(
            "Requests show here, refused ones too. Their text never does."
        )
        self.details.setFixedHeight(_DETAIL_LINES * self.fontMetrics().lineSpacing() + 20)
        self.setLayout(column(table, self.details))
        table.currentItemChanged.connect(self._show_details)
        for record in hosting.records:
            self._add(record)
        hosting.recorded.connect(self._add)

    def _add(self, record: RequestRecord) -> None:
        table, has_counts = self.table, bool(record.prompt_tokens)
        follows_newest = table.currentIndex().row() <= 0
        item = QTreeWidgetItem(
            [
                time.strftime("%H:%M:%S", time.localtime(record.time)),
                record.client or "Unnamed",
                record.model,
                *(f"{n:,}" * has_counts for n in (record.prompt_tokens, record.reply_tokens)),
                _result(record),
            ]
        )
        for at in _COUNTS:
            item.setTextAlignment(at, _RIGHT)
        if record.problem:
            item.setIcon(_RESULT, icon("warning-circle", "danger" if record.error else "muted"))
        else:
            item.setIcon(_RESULT, icon("check-circle", "good"))
        item.setData(0, _DETAILS, "\n".join(record.details))
        table.insertTopLevelItem(0, item)
        table.takeTopLevelItem(MOST_RECORDS)
        if follows_newest:
            table.setCurrentItem(item)

    def _show_details(self, item: QTreeWidgetItem | None) -> None:
        self.details.setPlainText(item.data(0, _DETAILS) if item else "")


def _result(record: RequestRecord) -> str:
    if record.problem:
        return f"Error {record.status}" if record.error else "Stopped"
    return f"{len(record.ignored)} ignored" if record.ignored else "Done"
