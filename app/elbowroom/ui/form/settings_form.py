"""Every setting that has no slider."""

from PySide6.QtWidgets import QWidget

from elbowroom.planning.plan import Plan
from elbowroom.settings import DEFAULTS, SETTINGS, ChatSettings, LoadSettings
from elbowroom.ui.form.fields import Field, LineField, TextField, as_text, field_for
from elbowroom.ui.form.relevance import applies, resolved
from elbowroom.ui.form.sliders import SLIDER_SETTINGS
from elbowroom.ui.session import Session, State
from elbowroom.ui.widgets import ElidedLabel, Label, button, column, row, tooltip

_FIELD_WIDTH = 156
_GROUPS = (
    ("Loading", "A change loads the model again", LoadSettings),
    ("Replies", "These apply to the next reply", ChatSettings),
)


class SettingsForm(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.fields: dict[str, Field] = {}
        self._rows: dict[str, QWidget] = {}
        self.tune = button("Tune for this machine", session.tune)
        self.tune.setToolTip(tooltip("Time the automatic settings, and keep the fastest."))
        session.state_changed.connect(self._enable_tuning)
        self._enable_tuning()
        layout = column(spacing=6)
        for title, remark, group in _GROUPS:
            layout.addLayout(row(Label(title, "strong"), None, ElidedLabel(remark, "caption")))
            for name in group.declared():
                if name not in SLIDER_SETTINGS:
                    layout.addWidget(self._make_row(name))
            if group is LoadSettings:
                layout.addWidget(self.tune)
            layout.addSpacing(12)
        layout.addStretch()
        self.setLayout(layout)

    def show_plan(self, plan: Plan | None) -> None:
        info = self._session.info
        for name, field in self.fields.items():
            value = self._session.values[name]
            # A value that is set stays in view, so that it can be cleared.
            self._rows[name].setVisible(value != DEFAULTS[name] or applies(name, info, plan))
            setting = SETTINGS[name]
            automatic = "HOST:PORT" if setting.form == "addresses" else setting.automatic
            if chosen := as_text(name, resolved(name, info, plan)):
                automatic += f" ({chosen.lower()})"
            field.show_value(value, automatic)

    def _enable_tuning(self) -> None:
        self.tune.setEnabled(self._session.state in (State.PLANNED, State.READY))

    def _make_row(self, name: str) -> QWidget:
        field = self.fields[name] = field_for(self._session, name)
        label = ElidedLabel(SETTINGS[name].label)
        line = self._rows[name] = QWidget()
        line.setToolTip(tooltip(SETTINGS[name].help))
        if isinstance(field, TextField):
            layout = column(label, field, spacing=4)
        else:
            field.setFixedWidth(_FIELD_WIDTH)
            layout = column(row(label, field), spacing=4)
        if isinstance(field, LineField):
            layout.addWidget(field.complaint)
        line.setLayout(layout)
        return line
