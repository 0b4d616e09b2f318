"""The worker's handle on its matcher, which starts when a grammar is first needed."""

import pickle
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice
from threading import Thread
from typing import IO, cast

from elbowroom.chat.formats.markers import CONTROL
from elbowroom.child_processes import write_message
from elbowroom.ipc.launch import MATCHER_FLAG, worker_command
from elbowroom.llamacpp.tokenizer import Tokenizer
from elbowroom.worker.grammar.protocol import Answer, Begin, GrammarFault, TokenPiece

_PIECES_AT_ONCE = 1024
# How the matcher's last words begin: faulthandler's, Rust's and Python's.
_LIMITS = {b"Timeout (": "time", b"memory allocation of ": "memory", b"MemoryError": "memory"}


class MatcherProcess:
    """`codes` has each control token's code. `compiling` surrounds what may take seconds."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        codes: dict[int, bytes],
        compiling: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._tokenizer, self._codes, self._compiling = tokenizer, codes, compiling
        self._process: subprocess.Popen[bytes] | None = None
        self._answer: Answer = None
        self._is_owed = False
        self._errors = Thread()
        self._exceeded = ""

    def begin(self, request: Begin) -> Answer:
        with self._compiling():
            self.answer()  # to the last token that it was told of
            if not self._process or self._process.poll() is not None:
                self._start()
            self.tell(request)
            return self.answer()

    def tell(self, message: object) -> None:
        """It works out the next mask while the model works out the next logits."""
        assert self._process
        self._is_owed = True
        with suppress(OSError):  # reading the answer reports it
            write_message(cast(IO[bytes], self._process.stdin), message)

    def answer(self) -> Answer:
        if self._process and self._is_owed:
            self._is_owed = False
            try:
                self._answer = pickle.load(cast(IO[bytes], self._process.stdout))
            except (EOFError, pickle.UnpicklingError):
                self._process.kill()
                self._process.wait()
                self._errors.join()
                self._answer = GrammarFault(
                    f"following it takes too much {self._exceeded}"
                    if self._exceeded
                    else "the grammar matcher crashed or was killed; the next request restarts it"
                )
        return self._answer

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [*worker_command(), MATCHER_FLAG],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._exceeded = ""
        self._errors = Thread(target=self._read_errors, args=[self._process.stderr], daemon=True)
        self._errors.start()
        pieces = token_pieces(self._tokenizer, self._codes)
        while part := list(islice(pieces, _PIECES_AT_ONCE)):
            self.tell(part)
        self.tell([])

    def _read_errors(self, pipe: IO[bytes]) -> None:
        """None is kept, since they may quote the schema."""
        with pipe:
            for line in iter(partial(pipe.readline, 4096), b""):
                for start, limit in _LIMITS.items():
                    if line.startswith(start):
                        self._exceeded = limit


def token_pieces(tokenizer: Tokenizer, codes: dict[int, bytes]) -> Iterator[TokenPiece]:
    suppressed, control = set(tokenizer.suppressed()), CONTROL.encode()
    for token in range(tokenizer.size):
        if (ends_turn := tokenizer.ends_turn(token)) or token in suppressed:
            yield TokenPiece(b"", ends_turn)
        else:
            piece = tokenizer.read_piece(token)
            yield TokenPiece(codes.get(token, b"" if control in piece else piece), False)
