"""Turn the bytes of a reply's tokens into deltas, as soon as each is certain."""

import re
from collections.abc import Iterable, Mapping

from elbowroom.chat.formats.call_reader import CallReader
from elbowroom.chat.formats.markers import split_before, with_controls
from elbowroom.chat.formats.scanner import Kind, Scanner
from elbowroom.chat.messages import Part, ReasoningPart, TextPart, joined

# Blank lines, and the one space that many tokens start with. An indentation stays.
_LEADING_SPACE = re.compile(r"\A(\s*\n)?( (?=\S))?")


class ReplyParser:
    """`shown` has the texts of the control codes that may appear. Stop strings end the answer."""

    def __init__(
        self,
        scanner: Scanner,
        calls: CallReader | None = None,
        stop: Iterable[str] = (),
        shown: Mapping[str, str] | None = None,
        continues: bool = False,
    ) -> None:
        self.has_stopped, self.stop_string = False, ""
        self._scanner, self._calls, self._is_json = scanner, calls, scanner.is_json
        self._stop, self._shown = tuple(stop), shown or {}
        self._begun: set[Kind] = {scanner.kind} if continues else set()
        # Whitespace is dropped where it only sets the parts apart.
        self._spaces: dict[Kind, str] = {"reasoning": "", "answer": ""}
        self._maybe_stop = ""
        self._deltas: list[Part] = []

    @property
    def is_reasoning(self) -> bool:
        return self._scanner.kind == "reasoning"

    @property
    def has_called(self) -> bool:
        return bool(self._calls and self._calls.has_called and not self.has_stopped)

    def feed(self, piece: bytes) -> None:
        self._read(self._scanner.feed(piece))

    def end(self, is_whole: bool = True) -> None:
        """Half a character is dropped; text that only looked like a marker is released."""
        self._read(self._scanner.feed(b"", is_last=True))
        if self.has_stopped:
            return
        if self._calls and self._scanner.kind == "calls":
            self._deltas += self._calls.end(is_whole)
            return
        if self.is_reasoning and "reasoning" in self._begun:
            self._deltas.append(ReasoningPart(self._spaces["reasoning"]))
        if "answer" in self._begun:
            rest = self._spaces["answer"] + self._maybe_stop
            self._deltas.append(TextPart(rest.rstrip() if is_whole and self._is_json else rest))

    def take(self) -> tuple[Part, ...]:
        """The deltas that are new since the last call."""
        deltas, self._deltas = self._deltas, []
        return joined(deltas)

    def _read(self, released: list[tuple[Kind, str]]) -> None:
        for kind, text in released:
            if self.has_stopped:
                return
            if kind == "calls" and self._calls:
                if self._maybe_stop:
                    self._release("answer", self._maybe_stop)
                    self._maybe_stop = ""
                self._deltas += self._calls.feed(text)
            elif text := with_controls(text, self._shown):
                self._add(kind, text)

    def _add(self, kind: Kind, text: str) -> None:
        if kind not in self._begun:
            if text.isspace():
                self._spaces[kind] += text
                return
            text, self._spaces[kind] = _LEADING_SPACE.sub("", self._spaces[kind] + text), ""
            self._begun.add(kind)
        if kind == "answer" and self._stop:
            text, stop, self._maybe_stop = split_before(self._maybe_stop + text, self._stop)
            self.has_stopped, self.stop_string = bool(stop), stop
        self._release(kind, text)

    def _release(self, kind: Kind, text: str) -> None:
        may_be_dropped = self._calls or self._is_json  # before a call, or after the value
        holds_space = kind == "reasoning" or (may_be_dropped and not self.has_stopped)
        certain = text.rstrip() if holds_space else text
        if certain or not holds_space:
            part = ReasoningPart if kind == "reasoning" else TextPart
            self._deltas.append(part(self._spaces[kind] + certain))
            self._spaces[kind] = ""
        self._spaces[kind] += text[len(certain) :]
