"""Tokenise a rendered prompt so that only the template can write control tokens."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

# A noncharacter, set inside each control token's text that a person or a model wrote.
_BREAK = "\ufdd0"
_ESCAPE = "\ufdd1"
_ESCAPED = re.compile(f"{_ESCAPE}(.)|{_BREAK}", re.DOTALL)
_SPACES = " \t\n\r\f\v"


@dataclass(frozen=True)
class Control:
    token: int
    strips_left: bool = False
    strips_right: bool = False


class Vocabulary(Protocol):
    bos: int
    adds_bos: bool
    bos_text: str
    eos_text: str

    @property
    def controls(self) -> Mapping[str, Control]: ...

    def encode(self, plain_text: str) -> list[int]: ...


class PromptTokens:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        longest_first = sorted(vocabulary.controls, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def guarded(self, text: str) -> str:
        """Pass every text through this before it goes into the template."""
        text = text.replace(_ESCAPE, _ESCAPE * 2).replace(_BREAK, _ESCAPE + _BREAK)
        parts, start = [], 0
        while found := self._control.search(text, start):
            parts.append(text[start : found.start() + 1])
            start = found.start() + 1
        return _BREAK.join([*parts, text[start:]])

    def encode(self, rendered: str) -> list[int]:
        vocabulary = self._vocabulary
        parts = self._control.split(rendered)
        controls = [vocabulary.controls[part] for part in parts[1::2]]
        tokens = []
        for text, before, after in zip(
            parts[::2], [None, *controls], [*controls, None], strict=True
        ):
            text = text.lstrip(_SPACES) if before and before.strips_right else text
            text = text.rstrip(_SPACES) if after and after.strips_left else text
            if text:
                tokens += vocabulary.encode(_ESCAPED.sub(lambda found: found[1] or "", text))
            if after:
                tokens.append(after.token)
        if vocabulary.adds_bos and tokens[:1] != [vocabulary.bos]:
            tokens.insert(0, vocabulary.bos)
        return tokens
