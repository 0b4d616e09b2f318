"""Which tokens may come next: any reasoning is free, and the answer follows the schema."""

import json
from array import array
from collections.abc import Iterator
from functools import cache

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from elbowroom.chat.reasoning import ANSWER_OPENING
from elbowroom.worker.grammar.protocol import Begin, End, GrammarFault, Mask, TokenPiece

_ALLOWED, _RULED_OUT = 200, 0  # as the matcher marks them
_SPECIAL = b"\xff"
# Forcing needs the model's own tokenizer, which is in the worker.
_START = '%llguidance {"no_forcing": true}\nstart: /[ \\n]{1,2}/? @value'
_OPTIONS = {
    "whitespace_pattern": r" |\n[ \t]{0,40}",  # or a model could write spaces without end
    # With \u, a declared property could be spelt another way and escape its schema.
    "json_allowed_escapes": 'nrbtf\\"',
}
_LIMITS = LLParserLimits(verbose_errors=False)
_DEAD_END = GrammarFault("no value can follow it")


class _Vocabulary:
    """In the shape that the matcher reads."""

    bos_token_id = None

    def __init__(self, pieces: list[TokenPiece], end: int) -> None:
        self.eos_token_id = end
        self.tokens = [
            piece.text if piece.text and not piece.is_control else b"%s<%d>" % (_SPECIAL, token)
            for token, piece in enumerate(pieces)
        ]

    def __call__(self, text: bytes) -> list[int]:
        return []


class Masks:
    def __init__(self, pieces: list[TokenPiece]) -> None:
        self._texts = [piece.text for piece in pieces]
        self._ends = [token for token, piece in enumerate(pieces) if piece.ends_turn]
        wrapped = TokenizerWrapper(_Vocabulary(pieces, self._ends[0])) if self._ends else None
        self._tokenizer = wrapped and LLTokenizer(wrapped, eos_token=self._ends)
        self._leading_to, self._overrunning = cache(self._find_leading), cache(self._find_overruns)
        self._openings: dict[bytes, bytes] = {}  # the rest of each, and what would close it
        self._closing = b""  # of the reasoning that is being written
        self._tail = b""

    def begin(self, request: Begin) -> Mask | End | GrammarFault:
        if not self._tokenizer:
            return GrammarFault("this model has no token that ends a reply")
        value = {"name": "value", "json_schema": json.loads(request.schema)}
        value["json_schema"]["x-guidance"] = _OPTIONS
        grammar = json.dumps({"grammars": [{"lark_grammar": _START}, value]})
        self._matcher = LLMatcher(self._tokenizer, grammar, log_level=0, limits=_LIMITS)
        if fault := self._matcher.get_error() or "".join(self._matcher.get_grammar_warnings()):
            return _fault(fault)
        self._closing = request.inside.closing.encode() if request.inside else b""
        self._openings, self._tail = {}, b""
        if markers := request.may_open:
            self._openings[markers.opening.encode()] = markers.closing.encode()
            if ANSWER_OPENING in markers.closing:
                self._openings[ANSWER_OPENING.encode()] = b""
        return self._answer_mask()

    def after(self, token: int) -> Mask | End | GrammarFault:
        text = self._texts[token]
        if self._closing:
            self._tail = self._tail[-len(self._closing) :] + text
            self._closing = b"" if self._closing in self._tail else self._closing
        elif self._openings and (self._tail or not self._matcher.validate_tokens([token])):
            self._tail += text
            self._openings = {
                rest.removeprefix(text): closing
                for rest, closing in self._openings.items()
                if rest.startswith(text)
            }
            if b"" not in self._openings:
                return Mask(self._opening_tokens(), are_allowed=True)
            self._closing, self._openings, self._tail = self._openings[b""], {}, b""
        else:
            self._openings = {}
            self._matcher.consume_token(token)
        return self._answer_mask()

    def _answer_mask(self) -> Mask | End | GrammarFault:
        if closing := self._closing:
            begun = (at for at in range(len(closing)) if self._tail.endswith(closing[:at]))
            overruns = (token for at in begun for token in self._overrunning(closing, at))
            return Mask(array("i", overruns), are_allowed=False)
        marks = bytearray(self._matcher.compute_logit_bias())
        if self._matcher.is_error():
            return _fault(self._matcher.get_error())
        if self._matcher.is_stopped():
            whole = self._matcher.is_accepting()
            return End(self._ends[0]) if whole else _DEAD_END
        for token in self._opening_tokens():
            marks[token] = _ALLOWED
        are_allowed = marks.count(_ALLOWED) < len(marks) // 4
        listed = _places(marks, _ALLOWED if are_allowed else _RULED_OUT)
        return Mask(array("i", listed), are_allowed)

    def _opening_tokens(self) -> list[int]:
        return [token for rest in self._openings for token in self._leading_to(rest)]

    def _find_leading(self, rest: bytes) -> list[int]:
        return [token for token, text in enumerate(self._texts) if text and rest.startswith(text)]

    def _find_overruns(self, closing: bytes, written: int) -> list[int]:
        """Tokens that would end the reply inside its reasoning, or begin the answer unchecked."""
        start = closing[:written]
        return [
            token
            for token, text in enumerate(self._texts)
            if not text or (start + text).partition(closing)[2].strip(b" \n")
        ]


def _places(marks: bytearray, mark: int) -> Iterator[int]:
    at = -1
    while (at := marks.find(mark, at + 1)) >= 0:
        yield at


def _fault(message: str) -> GrammarFault:
    if "NoExtensionBias" in message:
        return _DEAD_END
    if "coerce_one_of" in message:
        return GrammarFault("oneOf cannot be enforced where its choices overlap; anyOf can")
    return GrammarFault(" ".join(message.split())[:300].rstrip("."))
