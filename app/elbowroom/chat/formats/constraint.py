"""What a reply is held to, and when. Reasoning and the text before a call are always free."""

from dataclasses import dataclass
from enum import StrEnum

from elbowroom.chat.formats.call_format import CallFormat
from elbowroom.chat.formats.reply_format import ReplyFormat
from elbowroom.chat.formats.scanner import Scanner
from elbowroom.chat.messages import Tool


class Entry(StrEnum):
    """Where a constrained stretch begins. The grammar reads this first, and then the text."""

    START = "0"
    AFTER_REASONING = "1"
    ANSWER = "2"
    CALLS = "3"


@dataclass(frozen=True)
class Constraint:
    form: ReplyFormat
    schema: str | None = None  # of the answer, from `schemas.enforceable`
    calls: CallFormat | None = None
    tools: tuple[Tool, ...] = ()  # that may be called
    is_parallel: bool = True
    is_forced: bool = False  # a free answer is ruled out
    may_reason: bool = False
    may_fence: bool = (
        False  # the answer may be a Markdown code block, or have a line break after it
    )
    is_in_answer: bool = False  # the prompt has opened it

    def holds(self, scanner: Scanner) -> bool:
        return scanner.kind == "calls" or (self.is_forced and scanner.kind != "reasoning")

    @staticmethod
    def entry(scanner: Scanner, is_start: bool) -> bytes:
        """What the grammar must read to stand where the scanner does, once it `holds`."""
        if is_start:
            text = (Entry.START if scanner.kind == "between" else Entry.ANSWER).value
        elif scanner.kind == "calls":
            text = Entry.CALLS + scanner.calls_begun
        else:
            text = Entry.AFTER_REASONING + scanner.after_reasoning
        return text.encode() + scanner.unfinished
