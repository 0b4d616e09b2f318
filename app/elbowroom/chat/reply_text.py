"""Turn the bytes of a reply's tokens into reasoning and answer, as soon as each is certain."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass

from elbowroom.chat.messages import Part, ReasoningPart, TextPart, joined
from elbowroom.chat.reasoning import ANSWER_OPENING, MARKERS, Markers

# Blank lines, and the one space that many tokens start with. An indentation stays.
_LEADING_SPACE = re.compile(r"\A(\s*\n)?( (?=\S))?")


@dataclass(frozen=True)
class Opening:
    """Where the prompt leaves off."""

    reasoning: Markers | None = None  # inside reasoning that these markers close
    continues: bool = False  # in the middle of a text, whose next space matters


class ReplyText:
    def __init__(self, stop: Iterable[str], opening: Opening) -> None:
        self.has_stopped = False
        self._stop = tuple(stop)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._inside = opening.reasoning
        self._is_undecided = not (opening.reasoning or opening.continues)
        self._skips_space = not opening.continues
        self._held = self._answer = self._reasoning = ""

    @property
    def is_reasoning(self) -> bool:
        return self._inside is not None

    def feed(self, piece: bytes) -> None:
        self._held += self._decoder.decode(piece)
        self._release(is_last=False)

    def end(self) -> None:
        """Half a character is dropped; text that only looked like a marker is released."""
        self._release(is_last=True)

    def take(self) -> tuple[Part, ...]:
        """The deltas since the last call."""
        taken = joined([ReasoningPart(self._reasoning), TextPart(self._answer)])
        self._answer = self._reasoning = ""
        return taken

    def _release(self, is_last: bool) -> None:
        if self.has_stopped or (self._is_undecided and not self._decide(is_last)):
            return
        if self._inside:
            reasoning, is_closed = self._up_to((self._inside.closing,), is_last)
            self._reasoning += reasoning
            if not is_closed:
                return
            self._inside, self._skips_space = None, True
        answer, self.has_stopped = self._up_to(self._stop, is_last)
        self._answer += answer

    def _decide(self, is_last: bool) -> bool:
        """Only a marker at the very start opens reasoning: later, it is a reply about markers."""
        start = self._held.lstrip()
        openings = {markers.opening: markers for markers in MARKERS} | {ANSWER_OPENING: None}
        for opening, markers in openings.items():
            if start.startswith(opening):
                self._held, self._inside = start.removeprefix(opening), markers
                break
        else:
            if not is_last and any(opening.startswith(start) for opening in openings):
                return False
        self._is_undecided = False
        return True

    def _up_to(self, ends: tuple[str, ...], is_last: bool) -> tuple[str, bool]:
        """Take the text before the first end, or all that cannot be the start of one."""
        if self._skips_space:
            if not self._held.strip():
                return "", False
            self._held, self._skips_space = _LEADING_SPACE.sub("", self._held), False
        held = self._held
        # The first to be completed counts, so that the way tokens fall changes nothing.
        found = [(at + len(end), at) for end in ends if (at := held.find(end)) >= 0]
        if found:
            rest, cut = min(found)
        else:
            starts = range(max(0, len(held) - max(map(len, ends), default=0)), len(held))
            unsure = (at for at in starts if any(end.startswith(held[at:]) for end in ends))
            rest = cut = len(held) if is_last else next(unsure, len(held))
        text, self._held = held[:cut], held[rest:]
        return text, bool(found)
