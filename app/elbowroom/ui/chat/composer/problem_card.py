"""Why a message was not sent or saved. For a model that does not fit, it offers the first fix."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame

from elbowroom.errors import UserError
from elbowroom.planning.plan import Change, DoesNotFit, Plan
from elbowroom.ui.session import Session
from elbowroom.ui.style.theme import set_role
from elbowroom.ui.widgets.controls import Label, button, column, icon_button, row, tooltip


class ProblemCard(QFrame):
    answered = Signal()  # by either button

    def __init__(self, session: Session) -> None:
        super().__init__()
        set_role(self, "danger-card")
        self._session = session
        self._error: UserError | None = None
        self._change: Change | None = None
        self.label = Label(wrap=True).selectable()
        self.fix_button = button("", self._apply)
        self.fix_button.setMinimumWidth(1)
        self._words = column(self.label, row(self.fix_button, None), spacing=0, margin=(0, 4, 0, 4))
        dismiss = icon_button("x", "Dismiss", self._dismiss)
        self.setLayout(row(self._words, dismiss, margin=(12, 6, 6, 6)))
        self.setAccessibleName("Problem")
        self.hide()
        session.plan_changed.connect(self._follow_plan)
        session.model_changed.connect(self._follow_model)

    def show_problem(self, error: UserError | None = None) -> None:
        self._error = error
        if isinstance(error, DoesNotFit):
            self._show_refusal(error.plan)
        else:
            self._show(str(error or ""))

    def retract(self, kind: type[UserError]) -> None:
        """A problem of this kind is over."""
        if isinstance(self._error, kind):
            self.show_problem()

    def _show_refusal(self, plan: Plan) -> None:
        advice = "" if plan.changes else f" {DoesNotFit.NO_CHANGE_FITS}"
        verdict = plan.verdict[0].lower() + plan.verdict[1:]
        self._show(f"Not sent. The model {verdict}.{advice}", next(iter(plan.changes), None))

    def _show(self, text: str, change: Change | None = None) -> None:
        self._change = change
        self.label.setText(text)
        self.setAccessibleDescription(text)
        self.fix_button.setText(change.label if change else "")
        self.fix_button.setToolTip(tooltip(self.fix_button.text()))
        self.fix_button.setVisible(change is not None)
        self._words.setSpacing(8 if change else 0)
        self.setVisible(bool(text))

    def _follow_plan(self) -> None:
        plan = self._session.plan
        if isinstance(self._error, DoesNotFit) and plan and not plan.fits:
            self._show_refusal(plan)
        else:
            self.retract(DoesNotFit)

    def _follow_model(self) -> None:
        if not self._session.info:  # Another model has just been chosen.
            self.show_problem()

    def _apply(self) -> None:
        if self._change:
            self._session.set_values(self._change.values)
        self._dismiss()

    def _dismiss(self) -> None:
        self.answered.emit()
        self.show_problem()
