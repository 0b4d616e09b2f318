"""Sliders for the context length and the GPU layers, which decide most of a fit."""

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QSlider, QWidget

from elbowroom.models.gguf.info import ModelInfo
from elbowroom.planning.plan import Plan
from elbowroom.settings import SETTINGS
from elbowroom.ui.form.fields import LineField, applies, as_text, describe, resolved
from elbowroom.ui.form.what_if import WhatIf
from elbowroom.ui.session import Session
from elbowroom.ui.style.theme import set_role
from elbowroom.ui.widgets.controls import Label, ToolButton, column, row, tooltip

SLIDER_SETTINGS = ("context", "gpu_layers")

_UNKNOWN_TRAINED_CONTEXT = 32768
_CONTEXTS = sorted(base << shift for base in (512, 768) for shift in range(15))


def _steps(name: str, info: ModelInfo | None) -> list[int]:
    if name == "context":
        most = (info and info.trained_context) or _UNKNOWN_TRAINED_CONTEXT
        steps = [*(context for context in _CONTEXTS if context < most), most]
    else:
        steps = list(range((info.layers if info else 0) + 1))
    low, high = SETTINGS[name].minimum or 0, SETTINGS[name].maximum or 0
    return sorted({int(min(max(step, low), high)) for step in steps})


class SettingSlider(QWidget):
    """While it is automatic, the handle and the field show what the plan chose."""

    def __init__(self, session: Session, what_if: WhatIf, name: str) -> None:
        super().__init__()
        self._session, self._what_if, self._name = session, what_if, name
        self._steps: list[int] = []
        label = SETTINGS[name].label
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setPageStep(2)
        describe(self.slider, name)
        self.field = LineField(what_if, name)
        self.field.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.field.setFixedWidth(self.fontMetrics().horizontalAdvance("000,000") + 24)
        self.automatic = set_role(ToolButton(), "chip")
        self.automatic.setText("Auto")
        self.automatic.setCheckable(True)
        self.automatic.setAccessibleName(f"Automatic {label}")
        self.automatic.setToolTip(tooltip("Choose the most that fits"))
        title = Label(label)
        widths = (self.fontMetrics().horizontalAdvance(SETTINGS[n].label) for n in SLIDER_SETTINGS)
        title.setFixedWidth(max(widths) + 4)
        controls = row(title, self.slider, self.field, self.automatic, spacing=6)
        self.setLayout(column(controls, self.field.complaint, spacing=4))
        self.slider.valueChanged.connect(lambda index: self._set(self._steps[index]))
        self.automatic.clicked.connect(
            lambda on: self._set(None if on else self._steps[self.slider.value()])
        )

    def show_plan(self, plan: Plan | None) -> None:
        name, info = self._name, self._session.info
        value = self._what_if.values[name]
        self.setVisible(
            bool(self._session.model) and (value is not None or applies(name, info, plan))
        )
        self.automatic.setChecked(value is None)
        shown = resolved(name, info, plan) if value is None else value
        self.field.show_value(value, as_text(name, shown))
        if isinstance(shown, int) and not self.slider.isSliderDown():
            # A typed or resolved value gets a stop of its own, so that leaving Auto keeps it.
            self._steps = sorted({*_steps(name, info), shown})
            with QSignalBlocker(self.slider):
                self.slider.setMaximum(len(self._steps) - 1)
                self.slider.setValue(self._steps.index(shown))
        self.setEnabled(info is not None)
        self.slider.setEnabled(bool(self._steps))
        self.automatic.setEnabled(bool(self._steps))

    def _set(self, value: int | None) -> None:
        self._what_if.set_values({self._name: value})
