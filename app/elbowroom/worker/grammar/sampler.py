"""Pick the tokens of a reply that has a schema or tools, so that it keeps to its grammar."""

import math
from array import array
from collections.abc import Callable
from copy import copy
from typing import Protocol

from elbowroom.chat.formats.constraint import Constraint
from elbowroom.chat.formats.scanner import Scanner
from elbowroom.errors import BadSchema
from elbowroom.worker.grammar.protocol import Answer, Begin, End, GrammarFault, Mask

_NEVER = array("f", [-math.inf]) * 4096
_MOST_REFUSALS = 256


class Matcher(Protocol):
    def begin(self, request: Begin) -> Answer: ...

    def tell(self, message: int) -> None: ...

    def answer(self) -> Answer: ...


class GrammarSampler:
    """Free text never reaches the matcher: a token there is only checked once it is picked.

    `piece` gives a token's text as the scanner reads it, or None if it ends the turn. Making one
    raises `BadSchema`, as does `pick`.
    """

    def __init__(
        self,
        constraint: Constraint,
        scanner: Scanner,
        matcher: Matcher,
        piece: Callable[[int], bytes | None],
    ) -> None:
        self._constraint, self._scanner = constraint, scanner
        self._matcher, self._piece = matcher, piece
        # Whatever may be refused is compiled now, before the reply starts.
        if constraint.is_forced or any(tool.is_strict for tool in constraint.tools):
            self._begins(constraint.entry(scanner, is_start=True))

    def pick(self, logits: "memoryview[float]", sample: Callable[[], int]) -> int:
        if not self._constraint.holds(self._scanner):
            return self._pick_freely(logits, sample)
        answer = _unless_fault(self._matcher.answer())
        if isinstance(answer, End):
            return answer.token
        assert answer
        _rule_out(logits, answer)
        token = sample()
        if (piece := self._piece(token)) is not None:
            self._scanner.feed(piece)
            if self._constraint.holds(self._scanner):
                self._matcher.tell(token)
        return token

    def _pick_freely(self, logits: "memoryview[float]", sample: Callable[[], int]) -> int:
        for _ in range(_MOST_REFUSALS):
            if self._accepts(token := sample()):
                return token
            logits[token] = -math.inf
        raise BadSchema("the model finds no way to follow it")

    def _accepts(self, token: int) -> bool:
        """Not an end where an answer is due, nor a start of one that the grammar refuses."""
        constraint, trial = self._constraint, copy(self._scanner)
        if (piece := self._piece(token)) is None:
            return not constraint.is_forced
        trial.feed(piece)
        if trial.kind == "calls" and not constraint.tools:
            return False
        if constraint.holds(trial) and not self._begins(constraint.entry(trial, is_start=False)):
            return False
        self._scanner = trial
        return True

    def _begins(self, entry: bytes) -> bool:
        return bool(_unless_fault(self._matcher.begin(Begin(self._constraint, entry))))


def _unless_fault(answer: Answer) -> Mask | End | None:
    if isinstance(answer, GrammarFault):
        raise BadSchema(answer.reason)
    return answer


def _rule_out(logits: "memoryview[float]", mask: Mask) -> None:
    if not mask.are_allowed:
        for token in mask.tokens:
            logits[token] = -math.inf
        return
    kept = array("f", map(logits.__getitem__, mask.tokens))
    for start in range(0, len(logits), len(_NEVER)):
        part = logits[start : start + len(_NEVER)]
        part[:] = memoryview(_NEVER)[: len(part)]
    for token, logit in zip(mask.tokens, kept, strict=True):
        logits[token] = logit
