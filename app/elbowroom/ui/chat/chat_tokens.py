"""Works out how many tokens of the context the open chat takes."""

from dataclasses import replace

from PySide6.QtCore import QObject, Signal

from elbowroom.chat.history import History, Message
from elbowroom.chat.history.questions import turns_of
from elbowroom.chat.turns import Question, Turn
from elbowroom.errors import PromptTooLong
from elbowroom.ui.background import Background
from elbowroom.ui.session import Session


class ChatTokens(QObject):
    """A reply's own figures are used while they hold. Otherwise the chat is tokenised."""

    counted = Signal(int)

    def __init__(self, session: Session, history: History, parent: QObject) -> None:
        super().__init__(parent)
        self._session, self._history = session, history
        self._counting = Background(self, "latest")
        self._asked: object = None
        self._first_system: dict[int, str] = {}  # that each reply was seen with

    def count(self, last: Message | None, system: str, context: int) -> None:
        """The chat up to and including `last`, which is None if it has no message."""
        model, info = self._session.model, self._session.info
        if (asked := (last, system, context, model, info)) == self._asked:
            return
        self._asked = asked
        self._counting.cancel()
        known = last.details.prompt_tokens + last.details.reply_tokens if last else 0
        is_exact = self._has_figures(last, system) if last else not system
        if is_exact or not (model and context):
            if known or not (last and last.ending == "writing"):
                self.counted.emit(known)
            return
        settings = replace(self._session.chat_settings, system=system)

        def work(_: object) -> int:
            turns, _ = turns_of(self._history.thread(last.id if last else None))
            question = Question(turns or (Turn("user", ""),), settings)
            try:
                return self._session.runner.count_prompt(model, question, context)
            except PromptTooLong as error:
                return error.tokens

        self._counting.start(work, self.counted.emit, lambda _: self.counted.emit(known))

    def _has_figures(self, last: Message, system: str) -> bool:
        """An edited or interrupted reply has none, and another model has another tokenizer."""
        info, details = self._session.info, last.details
        is_same_system = self._first_system.setdefault(last.id, system) == system
        is_same_model = not info or info.name == details.model
        is_whole = bool(details.prompt_tokens and details.reply_tokens)
        return last.ending == "writing" or (is_whole and is_same_model and is_same_system)
