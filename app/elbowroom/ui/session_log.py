"""Writes what the window's model does to the log: figures and names, never text."""

import logging
import platform

from PySide6.QtCore import QObject, qVersion

from elbowroom import __version__
from elbowroom.chat.events import Done
from elbowroom.errors import UserError
from elbowroom.logs import log_failure
from elbowroom.planning.plan import DoesNotFit, Plan
from elbowroom.ui.background import Bug
from elbowroom.ui.session import Session

_log = logging.getLogger(__name__)


def surroundings() -> str:
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return f"{system}, Python {platform.python_version()}, Qt {qVersion()}"


class SessionLog(QObject):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session = session
        self._last_failure: UserError | None = None
        self._was_loaded = False
        session.load_began.connect(self._note_load)
        session.done.connect(self._note_reply)
        session.failed.connect(self._note_failure)
        session.state_changed.connect(self._note_state)
        _log.info("Elbowroom %s opened on %s", __version__, surroundings())

    def _note_load(self, plan: Plan) -> None:
        _log.info("Loading %s. %s. %s", plan.model.path.name, plan.verdict, plan.config)

    def _note_reply(self, done: Done) -> None:
        _log.info(
            "Reply ended (%s): %d prompt tokens, %d of them cached; %d generated, %.1f a second",
            done.finish,
            done.prompt_tokens,
            done.cached_tokens,
            done.reply_tokens,
            done.tokens_per_s,
        )

    def _note_state(self) -> None:
        self._note_failure(self._session.failure)
        is_loaded = self._session.loaded is not None
        if is_loaded != self._was_loaded:
            _log.info("Loaded" if is_loaded else "Unloaded")
        self._was_loaded = is_loaded

    def _note_failure(self, error: UserError | None) -> None:
        if error is None or error is self._last_failure:
            return
        self._last_failure = error
        if isinstance(error, DoesNotFit):
            _log.warning("Refused %s. %s", error.plan.model.path.name, error.cause)
        elif not isinstance(error, Bug):  # which logs itself
            log_failure(error)
