"""Sample under a grammar: ask the matcher what may come next, and mask every other logit."""

import math
import pickle
import subprocess
from array import array
from collections.abc import Callable
from contextlib import suppress
from typing import IO, cast

from elbowroom.chat.reasoning import Markers, is_marker
from elbowroom.errors import BadSchema
from elbowroom.ipc.launch import MATCHER_FLAG, worker_command, write_message
from elbowroom.llamacpp.context import Logits
from elbowroom.llamacpp.tokenizer import Tokenizer
from elbowroom.worker.grammar.protocol import Begin, End, GrammarFault, Mask, TokenPiece

_PIECES_AT_ONCE = 1024
_NEVER = array("f", [-math.inf]) * 4096


class GrammarSampler:
    """The matcher works out the next mask while the model works out the next logits."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._process: subprocess.Popen[bytes] | None = None
        self._answer: Mask | End | GrammarFault | None = None  # None while one is owed

    def begin(self, schema: str, inside: Markers | None, may_open: Markers | None) -> None:
        """Raises `BadSchema`, as does `pick`."""
        if self._process:
            with suppress(BadSchema):
                self._next()  # the answer to the last reply's last token
        if not self._process or self._process.poll() is not None:
            self._start()
        self._send(Begin(schema, inside, may_open))
        self._next()

    def pick(self, logits: Logits, sample: Callable[[], int]) -> int:
        answer = self._next()
        if isinstance(answer, End):
            return answer.token
        _rule_out(memoryview(logits).cast("B").cast("f"), answer)
        token = sample()
        self._send(token)
        return token

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [*worker_command(), MATCHER_FLAG],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # its messages would quote the schema
        )
        tokens, suppressed = range(self._tokenizer.size), set(self._tokenizer.suppressed())
        for start in tokens[::_PIECES_AT_ONCE]:
            part = tokens[start : start + _PIECES_AT_ONCE]
            self._send([self._piece(token, token in suppressed) for token in part])
        self._send([])

    def _piece(self, token: int, is_suppressed: bool) -> TokenPiece:
        tokenizer = self._tokenizer
        piece, is_control = tokenizer.read_piece(token), tokenizer.is_control(token)
        ends_turn = tokenizer.ends_turn(token)
        is_markup = is_control and not is_marker(tokenizer.piece_text(token))
        is_hidden = ends_turn or is_suppressed or is_markup
        return TokenPiece(b"" if is_hidden else piece, is_control, ends_turn)

    def _send(self, message: object) -> None:
        assert self._process
        self._answer = None
        with suppress(OSError):  # reading the answer reports it
            write_message(cast(IO[bytes], self._process.stdin), message)

    def _next(self) -> Mask | End:
        assert self._process
        if self._answer is None:
            try:
                self._answer = pickle.load(cast(IO[bytes], self._process.stdout))
            except (EOFError, pickle.UnpicklingError):
                self._process.kill()
                self._process.wait()
                self._answer = GrammarFault("following it takes too much time or memory")
        assert self._answer
        if isinstance(self._answer, GrammarFault):
            raise BadSchema(self._answer.reason)
        return self._answer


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
