"""How the library's models read in a list, and the field that narrows one down."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QLineEdit

from elbowroom.models.library.collection import LibraryModel
from elbowroom.models.library.header_cache import format_parameters
from elbowroom.planning.recommend import Fit
from elbowroom.sizes import format_size
from elbowroom.ui.library.rows import Row, RowList, Tone
from elbowroom.ui.library.state import LibraryState
from elbowroom.ui.session import Session
from elbowroom.ui.style.icons import icon

_STEPS: dict[int, int] = {Qt.Key.Key_Up: -1, Qt.Key.Key_Down: 1}


def tone_of(fit: Fit | None) -> Tone:
    if fit is None or fit.kind == "unknown":
        return "muted"
    return "danger" if fit.is_refusal else "good" if fit.kind in ("gpu", "cpu") else "warning"


def model_row(
    library: LibraryState, session: Session, model: LibraryModel, brief: bool = False
) -> Row:
    details, fit = library.details.get(model.path), library.fit(model)
    facts = [format_size(model.size)]
    if info := details and details.info:
        facts.append(info.quantisation)
        if not brief:
            facts.append(f"{format_parameters(info.parameters)} parameters")
            facts.append(f"{info.trained_context:,} context" if info.trained_context else "")
        facts.append("" if info.can_chat else "cannot chat")
    return Row(
        library.title(model),
        " · ".join(filter(None, [*facts, model.source])),
        fit.label if fit else "Checking…",
        tone_of(fit),
        badge="In use" if model.path == session.model else "",
        hint=f"{model.path}\n{fit.explanation}" if fit else str(model.path),
    )


def narrowed(
    library: LibraryState, models: Sequence[LibraryModel], text: str
) -> list[LibraryModel]:
    """Those whose name, source or quantisation holds every word."""

    def words_of(model: LibraryModel) -> str:
        info = (details := library.details.get(model.path)) and details.info
        quantisation = info.quantisation if info else ""
        return f"{library.title(model)} {model.name} {model.source} {quantisation}"

    words = text.casefold().split()
    return [m for m in models if all(word in words_of(m).casefold() for word in words)]


class SearchField(QLineEdit):
    """The arrow keys move through its list while the typing stays here."""

    def __init__(self, prompt: str, rows: RowList[Any]) -> None:
        super().__init__()
        self._rows = rows
        self.setPlaceholderText(prompt)
        self.setAccessibleName(prompt)
        self.addAction(icon("magnifying-glass"), QLineEdit.ActionPosition.LeadingPosition)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in _STEPS:
            self._rows.step(_STEPS[event.key()])
        else:
            super().keyPressEvent(event)
