"""Which tokens the grammar allows next."""

from array import array
from collections.abc import Iterator
from dataclasses import replace

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from elbowroom.chat.formats.constraint import Constraint
from elbowroom.chat.formats.grammar import grammar_for
from elbowroom.chat.formats.parameters import outline
from elbowroom.errors import BadSchema
from elbowroom.worker.grammar.protocol import Answer, Begin, End, GrammarFault, Mask, TokenPiece

_ALLOWED, _RULED_OUT = 200, 0  # as the matcher marks them
_SPECIAL = b"\xff"
_LIMITS = LLParserLimits(verbose_errors=False)
_TOOL_LIMITS = LLParserLimits(verbose_errors=False, step_lexer_fuel=20_000_000)  # for raw strings
_DEAD_END = GrammarFault("no value can follow it")


class _Vocabulary:
    """In the shape that the matcher reads, and with a token more for each byte of an entry."""

    bos_token_id = None

    def __init__(self, pieces: list[TokenPiece], end: int) -> None:
        self.eos_token_id = end
        self.tokens = [
            piece.text or b"%s<%d>" % (_SPECIAL, token) for token, piece in enumerate(pieces)
        ]
        self.tokens += [bytes([byte]) for byte in range(_SPECIAL[0])]

    def __call__(self, text: bytes) -> list[int]:
        return []


class Masks:
    def __init__(self, pieces: list[TokenPiece]) -> None:
        self._size = len(pieces)
        self._ends = [token for token, piece in enumerate(pieces) if piece.ends_turn]
        wrapped = TokenizerWrapper(_Vocabulary(pieces, self._ends[0])) if self._ends else None
        self._tokenizer = wrapped and LLTokenizer(wrapped, eos_token=self._ends)
        self._compiled: Constraint | None = None  # every round of a tool loop has the same

    def begin(self, request: Begin) -> Answer:
        if repr(request.constraint) != repr(self._compiled) or self._matcher.is_error():
            self._compiled = None
            if fault := self._compile(request.constraint):
                return fault
            self._compiled = request.constraint
        self._matcher.reset()
        tokens = [self._size + byte for byte in request.entry]
        return self._mask() if self._matcher.try_consume_tokens(tokens) == len(tokens) else None

    def after(self, token: int) -> Answer:
        self._matcher.consume_token(token)
        return self._mask()

    def _compile(self, constraint: Constraint) -> GrammarFault | None:
        if not self._tokenizer:
            return GrammarFault("this model has no token that ends a reply")
        limits = _TOOL_LIMITS if constraint.tools else _LIMITS
        # If the tools are too much for the matcher, their outlines may not be.
        outlined = (
            tool if tool.is_strict else replace(tool, parameters=outline(tool.parameters))
            for tool in constraint.tools
        )
        for tools in (constraint.tools, outlined)[: 1 + bool(constraint.tools)]:
            try:
                grammar = grammar_for(replace(constraint, tools=tuple(tools)))
            except BadSchema as error:
                return GrammarFault(error.reason)
            self._matcher = LLMatcher(self._tokenizer, grammar, log_level=0, limits=limits)
            fault = self._matcher.get_error() or "".join(self._matcher.get_grammar_warnings())
            if not fault:
                return None
        return _fault(fault)

    def _mask(self) -> Answer:
        marks = self._matcher.compute_logit_bias()[: self._size]
        if self._matcher.is_error():
            return _fault(self._matcher.get_error())
        count = marks.count(_ALLOWED)
        if self._matcher.is_stopped() or not count:
            return End(self._ends[0]) if self._matcher.is_accepting() else _DEAD_END
        are_allowed = count < len(marks) // 4
        listed = _places(marks, _ALLOWED if are_allowed else _RULED_OUT)
        return Mask(array("i", listed), are_allowed)


def _places(marks: bytes, mark: int) -> Iterator[int]:
    at = -1
    while (at := marks.find(mark, at + 1)) >= 0:
        yield at


def _fault(message: str) -> GrammarFault:
    if "NoExtensionBias" in message:
        return _DEAD_END
    if "coerce_one_of" in message:
        return GrammarFault("oneOf cannot be enforced where its choices overlap; anyOf can")
    return GrammarFault(" ".join(message.split())[:300].rstrip("."))
