"""Why the model could not be planned, loaded or run, and what to do."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QFormLayout, QWidget

from elbowroom.diagnostics.report import EngineFailure
from elbowroom.errors import UserError
from elbowroom.ui.check import open_check
from elbowroom.ui.session import Session
from elbowroom.ui.widgets.controls import (
    BulletList,
    Label,
    Mark,
    Scroller,
    button,
    column,
    frame,
    icon_button,
    row,
)

_TALLEST_SHARE = 0.36  # of the window


class FailureCard(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._failure: UserError | None = None
        mark = Mark(20, "warning-circle-fill", "danger")
        self.cause = Label(role="strong", wrap=True).selectable()
        self.advice = BulletList()
        self._rows = QFormLayout(horizontalSpacing=14, verticalSpacing=3)
        self._rows.setContentsMargins(0, 4, 0, 0)
        self.details = frame("", self._rows)
        self.copy_button = button("Copy report", self._copy, icon_name="copy")
        self.details_button = button(
            "", lambda: self._show_details(self.details.isHidden()), "quiet"
        )
        self.check_button = button(
            "Check the hardware", lambda: open_check(self, session), "primary"
        )
        self._buttons = frame(
            "", row(self.check_button, self.copy_button, self.details_button, None)
        )
        self.dismiss_button = icon_button("x", "Dismiss", self.hide)
        text = Scroller(
            column(self.cause, self.advice, self.details, None, spacing=4),
            lambda: round(self.window().height() * _TALLEST_SHARE),
        )
        inside = row(column(mark, None), column(text, self._buttons), margin=12, spacing=10)
        inside.addWidget(self.dismiss_button, alignment=Qt.AlignmentFlag.AlignTop)
        self.setLayout(column(frame("danger-card", inside), margin=(16, 12, 16, 0)))
        self.setAccessibleName("Failure")
        self.hide()
        session.state_changed.connect(self._refresh)

    def _refresh(self) -> None:
        failure = self._session.failure
        if failure is self._failure:
            return
        self._failure = failure
        self.setVisible(failure is not None)
        if failure is None:
            return
        report = failure.report if isinstance(failure, EngineFailure) else None
        self.cause.setText(failure.cause)
        self.advice.show_points(report.advice if report else [failure.advice])
        self.setAccessibleDescription(str(failure))
        while self._rows.rowCount():
            self._rows.removeRow(0)
        for name, text in report.details() if report else ():
            heading = Label(name, "muted")
            heading.setAlignment(Qt.AlignmentFlag.AlignTop)
            self._rows.addRow(heading, Label(text, wrap=True).selectable())
        self._buttons.setVisible(report is not None)
        self.check_button.setVisible(report is not None and report.suspects_hardware)
        # When an allocation has failed, the figures are the explanation.
        self._show_details(report is not None and report.requested_bytes is not None)

    def _show_details(self, shown: bool) -> None:
        self.details.setVisible(shown)
        self.details_button.setText("Hide details" if shown else "Show details")

    def _copy(self) -> None:
        if isinstance(self._failure, EngineFailure):
            QApplication.clipboard().setText(self._failure.report.text())
            self._session.notice.emit("The report is copied. It holds no chat text.")
