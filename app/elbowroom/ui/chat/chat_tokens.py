"""Works out how many tokens of the context the open chat takes."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from elbowroom.chat.history import History, Message
from elbowroom.chat.history.questions import turns_of
from elbowroom.chat.turns import Question, Turn
from elbowroom.errors import PromptTooLong
from elbowroom.ui.background import Background
from elbowroom.ui.session import Session


class ChatTokens(QObject):
    """A reply that was written in this window has its own figures. Other chats are tokenised."""

    counted = Signal(int)

    def __init__(self, session: Session, history: History, parent: QObject) -> None:
        super().__init__(parent)
        self._session, self._history = session, history
        self._counting = Background(self, "latest")
        self._asked: object = None
        self._last: int | None = None
        self._written_with: dict[int, tuple[Path | None, str]] = {}  # model and system, by reply

    def count(self, last: Message | None, system: str, context: int) -> None:
        """The chat up to and including `last`, which is None if it has no message."""
        model = self._session.model
        if (asked := (last, system, context, model)) == self._asked:
            return
        self._asked = asked
        self._counting.cancel()
        known = last.details.prompt_tokens + last.details.reply_tokens if last else 0
        before, self._last = self._last, last.id if last else None
        if last and last.ending == "writing":
            self._written_with.setdefault(last.id, (model, system))
            if known:
                self.counted.emit(known)
            return
        is_exact = self._has_figures(last, system) if last else not system
        if is_exact or self._last != before:
            self.counted.emit(known)
        if is_exact or not (model and context):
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
        """They no longer hold with another system prompt, or another model's tokenizer."""
        is_unchanged = self._written_with.get(last.id) == (self._session.model, system)
        return is_unchanged and bool(last.details.prompt_tokens and last.details.reply_tokens)
