"""Read tool calls as they stream, and write their arguments as JSON whatever the notation.

The grammar has made sure that they are well formed. Each step is a generator that yields while it
needs more text.
"""

import json
import os
import re
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from string import ascii_letters, digits

from elbowroom.chat.formats.call_format import (
    ANY_NAME,
    KEY,
    NAME,
    NAME_CHARACTER,
    CallFormat,
    Tags,
)
from elbowroom.chat.formats.markers import exactly, split_before
from elbowroom.chat.formats.parameters import ParameterSchema, type_of
from elbowroom.chat.messages import Tool, ToolCall

Step = Generator[None, None, None]
Found = Generator[None, None, tuple[int, re.Match[str]]]

BARE_CHARACTER = r"""[^\x00-\x1f,:=<>"'(){}\[\]\\]"""  # of a key or a value without quotes
_WORDS = {"True": "true", "False": "false", "None": "null"}
_PUNCTUATION = {"(": "{", ")": "}", ",": ", ", ":": ": ", "=": ": "}
_ID_LENGTH = 9  # Mistral's templates insist


def new_call_id() -> str:
    alphabet = ascii_letters + digits
    return "".join(alphabet[byte % len(alphabet)] for byte in os.urandom(_ID_LENGTH))


class CallReader:
    def __init__(self, form: CallFormat, tools: Iterable[Tool]) -> None:
        self._form = form
        self._schemas = {tool.name: tool.parameters for tool in tools}
        self._text, self._at = "", 0
        self._call: ToolCall | None = None
        self._deltas: list[ToolCall] = []
        self._is_open = False  # tags have no bracket that would close the arguments
        self._steps = self._calls()

    @property
    def has_called(self) -> bool:
        return self._call is not None

    def feed(self, text: str) -> list[ToolCall]:
        self._text, self._at = self._text[self._at :] + text, 0
        next(self._steps, None)
        deltas, self._deltas = self._deltas, []
        return deltas

    def end(self, is_whole: bool) -> list[ToolCall]:
        """A call that was cut short keeps arguments that are not JSON, so that none runs it."""
        deltas = self.feed("\n" * is_whole)  # which ends a name
        if self._call and self._is_open and is_whole:
            deltas.append(replace(self._call, text="}"))
        return deltas

    def _calls(self) -> Step:
        form = self._form
        separators = [_head(each) for each in form.separators]
        _, head = yield from self._take(*(_head(each.whole) for each in form.openings))
        while True:
            self._call = ToolCall(new_call_id(), head["name"], "")
            self._deltas.append(self._call)
            if isinstance(tags := form.arguments, Tags):
                self._parameters = ParameterSchema(self._schemas.get(head["name"], {}))
                self._write("{")
                self._is_open = True
                head = yield from self._members(tags, self._parameters.root, separators, False)
                self._is_open = False
                self._write("}")
            else:
                yield from self._literal(tags.quote)
                _, head = yield from self._take(*separators)

    def _literal(self, quote: str = "") -> Step:
        """One value in JSON, in Python's notation, or with bare keys."""
        quotes = "[\"']" + f"|{exactly(quote)}" * bool(quote)
        bare = rf"\s*+({BARE_CHARACTER}++)(?=\s*(\S))"
        depth = 0
        while True:
            which, found = yield from self._take(rf"\s*({quotes})", r"\s*([][(){},:=])", bare)
            token = found[1].strip()
            if which == 0:
                self._write('"')
                yield from (
                    self._until(token, self._write_text) if token == quote else self._escaped(token)
                )
                self._write('"')
            elif which == 1:
                depth += (token in "[({") - (token in "])}")
                self._write(_PUNCTUATION.get(token, token))
            elif depth and found[2] in ":=":
                self._write(json.dumps(token, ensure_ascii=False))
            else:
                self._write(_WORDS.get(token, token))
            if not depth:
                return

    def _escaped(self, quote: str) -> Step:
        while True:
            which, found = yield from self._take(rf"[^\\{quote}]+", r"\\.", quote)
            if which == 2:
                return
            if which == 0:
                self._write_text(found[0])
            else:
                self._write("'" if found[0] == r"\'" else found[0])

    def _members(
        self, tags: Tags, schema: object, ends: list[str], is_list: bool
    ) -> Generator[None, None, re.Match[str]]:
        """Returns the match of the end that came."""
        key = rf"\s*{tags.key_opening}\s*(?P<key>[^/\s].*?)\s*"
        opening = f"{key}(?:(?P<string>{tags.string_opening})|{tags.value_opening})"
        for index in count():
            which, found = yield from self._take(*ends, opening)
            if which < len(ends):
                break
            name = found["key"]
            self._write(", " * bool(index))
            self._write("" if is_list else f"{json.dumps(name, ensure_ascii=False)}: ")
            member = self._parameters.member(schema, index if is_list else name)
            is_typed = tags.string_opening != tags.value_opening
            is_string = bool(found["string"]) if is_typed else None
            yield from self._value(tags, member, tags.closing.replace(KEY, name), is_string)
        return found

    def _value(self, tags: Tags, schema: object, closing: str, is_string: bool | None) -> Step:
        """Unless the tag gives the type, only the schema tells 12 from "12"."""
        alternatives = self._parameters.alternatives(schema)
        kinds = {each["type"] for each in alternatives}
        if is_string or (is_string is None and kinds == {"string"}):
            self._write('"')
            yield from self._raw(tags, closing, self._write_text)
            self._write('"')
        elif is_string is None and "string" in kinds:
            pieces: list[str] = []
            yield from self._raw(tags, closing, pieces.append)
            text = "".join(pieces)
            is_listed = any(text in each.get("enum", ()) for each in alternatives)
            self._write(_typed(text, set() if is_listed else kinds))
        else:
            end = rf"\s*{exactly(closing.strip())}"
            if tags.is_nested and kinds & {"array", "object"}:
                starts = r"(?=\s*[\w{-])", rf"(?={end}|\s*{tags.key_opening}([^/].*?)>)"
                which, found = yield from self._take(*starts)
                if which:
                    is_list = "array" in kinds and ("object" not in kinds or found[1] == "item")
                    self._write("[" if is_list else "{")
                    yield from self._members(tags, schema, [end], is_list)
                    self._write("]" if is_list else "}")
                    return
            yield from self._literal()
            yield from self._take(end)

    def _raw(self, tags: Tags, closing: str, write: Callable[[str], None]) -> Step:
        if tags.wrapper:
            opening, wrapper_closing = tags.wrapper
            while opening.startswith(self._text[self._at :]):
                yield
            if self._text.startswith(opening, self._at):
                self._at, closing = self._at + len(opening), wrapper_closing + closing
        yield from self._until(closing, write)

    def _until(self, closing: str, write: Callable[[str], None]) -> Step:
        while True:
            text, found, self._text = split_before(self._text[self._at :], [closing])
            self._at = 0
            write(text)
            if found:
                return
            yield

    def _take(self, *regexes: str) -> Found:
        patterns = list(map(re.compile, regexes))
        while True:
            for which, pattern in enumerate(patterns):
                if found := pattern.match(self._text, self._at):
                    self._at = found.end()
                    return which, found
            yield

    def _write(self, arguments: str) -> None:
        assert self._call
        if arguments:
            self._deltas.append(ToolCall(self._call.id, self._call.name, arguments))

    def _write_text(self, text: str) -> None:
        self._write(json.dumps(text, ensure_ascii=False)[1:-1])


def _head(regex: str) -> str:
    name = rf"{ANY_NAME}(?!{NAME_CHARACTER}|\Z)" if regex.endswith(NAME) else ANY_NAME
    return r"\s*" + regex.replace(NAME, name)


def _typed(text: str, kinds: set[str]) -> str:
    """The JSON for a value that may be a string, or of another of these types."""
    value = _WORDS.get(text.strip(), text.strip())
    with suppress(ValueError, RecursionError):
        kind = type_of(json.loads(value, parse_constant=int))  # which refuses NaN
        if kind != "string" and (kind in kinds or (kind == "integer" and "number" in kinds)):
            return value
    return json.dumps(text, ensure_ascii=False)
