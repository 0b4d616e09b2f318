"""The grammar of one tool's arguments, in the model's own notation.

Properties may come in any order, as models write them. The matcher's own JSON grammar fixes the
order, so it is used only for single strings and numbers. What cannot be enforced is loosened,
unless the tool is strict.
"""

import json
import re
from collections.abc import Callable, Iterable

from llguidance import LLMatcher, regex_to_lark

from elbowroom.chat.formats.call_format import KEY, Literals, Tags
from elbowroom.chat.formats.call_reader import BARE_CHARACTER
from elbowroom.chat.formats.markers import CONTROL, GAP, SPACE, any_of, exactly
from elbowroom.chat.formats.parameters import ParameterSchema, Schema, is_open
from elbowroom.chat.json_schema import enforceable
from elbowroom.chat.messages import Tool
from elbowroom.errors import BadSchema

_HEX = "[0-9a-fA-F]"
_SURROGATES = rf"[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_UNICODE = f"([0-9a-cA-CefEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}|{_SURROGATES})"
_ESCAPE = rf'\\(["\\\/bfnrt]|u{_UNICODE})'
_JSON_STRING = rf'"([^"\\\x00-\x1f]|{_ESCAPE})*"'
_PYTHON_STRING = "|".join(rf"{q}([^{q}\\\x00-\x08]|\\'|{_ESCAPE})*{q}" for q in "\"'")
_TEXT = r"[^\x01]"
_PLAIN_KEY = "[0-9A-Za-z_][0-9A-Za-z_.-]{0,63}"
_DATE = "[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|[12][0-9])|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{_CLOCK})"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_LABEL = "[0-9A-Za-z]([0-9A-Za-z-]{0,61}[0-9A-Za-z])?"
# For strings without JSON's quotes, which the matcher's own formats include.
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "email": rf"[0-9A-Za-z_%+-]+(\.[0-9A-Za-z_%+-]+)*@{_LABEL}(\.{_LABEL})+",
    "uri": r"[A-Za-z][0-9A-Za-z+.-]*:([0-9A-Za-z._~:\/?#@!$&'()*+,;=-]|%[0-9a-fA-F]{2})*",
}
_FIRST_CHARACTERS = {"array": r"\[", "object": r"\{", "number": "[0-9-]", "integer": "[0-9-]"}
_TRACKED = 64  # properties, in the bits of a rule's parameter
_DEEPEST = 48
# In a string without quotes, the matcher's work grows with the length that it counts to.
_LONGEST_RAW, _LONGEST_PATTERN = 4096, 512
_JSON, _PYTHON = Literals(), Literals(is_python=True)


class Rules:
    """A grammar that is being written. Equal rules are written once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[str, str] = {}
        self._count = 0

    def name(self, start: str = "r") -> str:
        self._count += 1
        return f"{start}{self._count}"

    def rule(self, choices: Iterable[str], start: str = "r") -> str:
        if (body := " | ".join(choices)) not in self._names:
            self._names[body] = self.name(start)
            self.lines.append(f"{self._names[body]}: {body}")
        return self._names[body]

    def terminal(self, body: str) -> str:
        return self.rule([f"({body})"], "T")

    def optional(self, regex: str) -> str:
        """For a regex that matches the empty text, which no terminal may."""
        return self.terminal(f"/{regex}/ & /(?s:.+)/") + "?"

    def text(self, start: str) -> str:
        # Forcing needs the model's own tokenizer, which is in the worker.
        return "\n".join(['%llguidance {"no_forcing": true}', f"start: {start}", *self.lines])


class ArgumentGrammar:
    def __init__(self, rules: Rules, tool: Tool, notation: Literals | Tags) -> None:
        self._rules, self._tool, self._notation = rules, tool, notation
        self._parameters = ParameterSchema(tool.parameters)
        self._known: dict[tuple[str, object], str] = {}
        self._depth = 0

    def rule(self) -> str:
        parameters, notation = self._parameters, self._notation
        if self._tool.is_strict and '"oneOf":' in enforceable(self._tool.parameters):
            self._loosen("oneOf whose choices may overlap")
        objects = [
            each for each in parameters.alternatives(parameters.root) if each["type"] == "object"
        ]
        if isinstance(notation, Tags):
            choices = [self._tagged_object(each, notation) for each in objects]
        else:
            choices = [self._object(each, notation, is_root=True) for each in objects]
        if parameters.loosened:
            self._loosen(parameters.loosened)
        return self._rules.rule(choices)

    def _loosen(self, what: str) -> None:
        if self._tool.is_strict:
            raise BadSchema(f"{what}, in the strict tool {self._tool.name}, cannot be enforced")

    def _once(self, schema: object, way: object, write: Callable[[list[Schema]], list[str]]) -> str:
        """The rule is named before it is written, since a schema may refer to itself."""
        if self._depth > _DEEPEST:
            self._loosen("such deep nesting")
            schema = {}
        if (key := (json.dumps(schema), way)) not in self._known:
            self._known[key] = self._rules.name()
            self._depth += 1
            choices = write(self._parameters.alternatives(schema or {}))
            self._depth -= 1
            self._rules.lines.append(f"{self._known[key]}: {' | '.join(choices)}")
        return self._known[key]

    def _value(self, schema: object, notation: Literals) -> str:
        return self._once(
            schema, notation, lambda found: [self._literal(each, notation) for each in found]
        )

    def _literal(self, schema: Schema, notation: Literals) -> str:
        kind = schema["type"]
        if kind == "object":
            return self._object(schema, notation)
        if kind == "array":
            items = self._items(schema, lambda item: self._value(item, notation), f"/ ?,{SPACE}/")
            return rf"/\[{SPACE}/ {items} /{SPACE}\]/"
        if kind in ("boolean", "null"):
            return f"/{_words(schema, notation != _JSON)}/"
        if kind == "string" and notation.quote:
            quote = f"/{exactly(notation.quote)}/"
            return self._rules.terminal(f"{quote} {self._raw(schema, notation.quote)} {quote}")
        schema = self._enforced(schema)
        if schema == {"type": "string"}:
            return f"/{_PYTHON_STRING if notation.is_python else _JSON_STRING}/"
        choices = ["%json " + json.dumps(schema | {"x-guidance": {"whitespace_flexible": False}})]
        if kind == "string" and schema.keys() == {"type", "enum"}:
            spellings = (_quoted(value, notation) for value in schema["enum"])
            choices = [f"/{any_of(spellings)}/"]
        return self._rules.rule(choices)

    def _object(self, schema: Schema, notation: Literals, is_root: bool = False) -> str:
        is_call = is_root and notation.is_python
        is_bare = is_call or bool(notation.quote)
        assign = f" ?{'=' if is_call else ':'}{GAP}"

        def spelled(key: str) -> str:
            fits = key == key.strip() and re.fullmatch(f"{BARE_CHARACTER}+", key)
            spellings = [exactly(key)] * bool(is_bare and fits) + [_quoted(key, notation)]
            return any_of(spellings + [_quoted(key, _PYTHON)] * bool(notation.quote))

        def pair(key: str | None, value: object) -> str:
            if key is not None:
                return f"/{spelled(key)}{assign}/ {self._value(value, notation)}"
            declared = schema.get("properties", ())
            quoted = _PYTHON_STRING if notation.is_python else _JSON_STRING
            # With an escape, a declared property could be spelt another way.
            keys = _PLAIN_KEY if is_bare else r'"[^"\\\x00-\x1f]*"' if declared else quoted
            others = f"/{keys}/" + "".join(f" & ~/{spelled(name)}/" for name in declared)
            return (
                f"{self._rules.terminal(f'({others}) /{assign}/')} {self._value(value, notation)}"
            )

        opening, closing = map(exactly, "()" if is_call else "{}")
        members = self._members(schema, pair, f"/ ?,{SPACE}/", is_open(schema))
        return f"/{opening}{SPACE}/ {members} /{SPACE}{closing}/"

    def _members(
        self, schema: Schema, pair: Callable[[str | None, object], str], comma: str, has_more: bool
    ) -> str:
        """Each property at most once and in any order, with a bit for each that has come."""
        declared = schema.get("properties", {})
        other = schema.get("additionalProperties") or {}
        required = list(
            dict.fromkeys(key for key in schema.get("required", ()) if isinstance(key, str))
        )
        optional = [key for key in declared if key not in required and declared[key] is not False]
        if "patternProperties" in schema:
            self._loosen("patternProperties")
            other = {}
        pairs = [
            self._rules.rule([pair(key, declared.get(key, other))]) for key in required + optional
        ]
        # Required properties beyond the bits come first, in their order.
        fixed = max(0, len(required) - _TRACKED)
        start, pairs, needed = pairs[:fixed], pairs[fixed:], len(required) - fixed
        free = pairs[_TRACKED:] + ([pair(None, other)] if has_more else [])
        if not (pairs or free):
            return '""'
        rest = self._rules.name()
        tracked = list(enumerate(pairs[:_TRACKED]))
        later = [
            f"{comma} {each} {rest}::set_bit({bit}) %if bit_clear({bit})" for bit, each in tracked
        ]
        later += [f"{comma} {each} {rest}::_" for each in free]
        later += [f'"" %if is_ones([0:{needed}])' if needed else '""']
        self._rules.lines.append(f"{rest}::_ : {' | '.join(later)}")
        if start:
            return f"{f' {comma} '.join(start)} {rest}::0x0"
        first = [f"{each} {rest}::{1 << bit:#x}" for bit, each in tracked]
        first += [f"{each} {rest}::0x0" for each in free]
        return self._rules.rule(first + ['""'] * (not needed))

    def _items(self, schema: Schema, item: Callable[[object], str], comma: str) -> str:
        listed, other = schema.get("prefixItems", []), schema.get("items", {})
        least = max(0, schema.get("minItems", 0))
        most = len(listed) if other is False else None
        most = min((n for n in (most, schema.get("maxItems")) if n is not None), default=None)
        if most is not None and most < least:
            self._loosen("minItems above maxItems")
            least, most = 0, None
        leading = (listed or [other])[:most]
        rest = ""
        if most is None or most > len(leading):
            counts = f"{max(0, least - len(leading))},{'' if most is None else most - len(leading)}"
            rest = f"({comma} {item(other)}){{{counts}}}"
        for at in reversed(range(len(leading))):
            rest = f"{comma * bool(at)} {item(leading[at])} {rest}"
            rest = self._rules.rule([rest] + ['""'] * (at >= least))
        return rest or '""'

    def _tagged_object(self, schema: Schema, tags: Tags) -> str:
        def pair(key: str | None, value: object) -> str:
            if key is not None:
                return self._tagged(
                    f"/{exactly(key)}/", value, tags, tags.closing.replace(KEY, key)
                )
            declared = "".join(f" & ~/{exactly(name)}/" for name in schema.get("properties", ()))
            return self._tagged(f"(/{_PLAIN_KEY}/{declared})", value, tags, tags.closing)

        # A closing tag that repeats its key can be matched only for declared keys.
        return self._members(schema, pair, "", is_open(schema) and KEY not in tags.closing)

    def _tagged(self, key: str, schema: object, tags: Tags, closing: str) -> str:
        terminal, end = self._rules.terminal, f"/{SPACE}{exactly(closing.strip())}/"
        is_typed = tags.string_opening != tags.value_opening

        def item(one: object) -> str:
            return self._tagged('"item"', one, tags, tags.closing.replace(KEY, "item"))

        def write(found: list[Schema]) -> list[str]:
            is_mixed = not is_typed and any(each["type"] == "string" for each in found)
            # The reader takes such a text for a value of the other type, so it must be one.
            taken = [
                _FIRST_CHARACTERS[each["type"]]
                for each in found
                if is_mixed and len(each) > 1 and each["type"] in _FIRST_CHARACTERS
            ]
            choices = []
            for each in found:
                kind, opening = each["type"], tags.value_opening
                if kind == "string":
                    opening = tags.string_opening
                    rest = self._tagged_string(each, tags, closing, taken)
                elif kind in ("boolean", "null"):
                    rest = f"/{_words(each, True)}{end[1:]}"
                elif is_mixed:
                    rest = f"{self._literal(each, _JSON)} /{exactly(closing)}/"
                elif tags.is_nested and kind == "array":
                    rest = f"{self._items(each, item, '')} {end}"
                elif tags.is_nested and each.get("properties"):
                    rest = f"{self._tagged_object(each, tags)} {end}"
                else:
                    rest = f"{self._literal(each, _PYTHON)} {end}"
                choices.append(
                    f"{terminal(f'/{SPACE}{tags.key_opening}/ {key} /{opening}/')} {rest}"
                )
            return choices

        return self._once(schema, key, write)

    def _tagged_string(self, schema: Schema, tags: Tags, closing: str, taken: list[str]) -> str:
        choices = []
        if tags.wrapper:
            opening, end = tags.wrapper[0], tags.wrapper[1] + closing
            body = self._raw(schema, end, taken)
            choices.append(f"/{exactly(opening)}/ {body} /{exactly(end)}/")
            taken = [*taken, exactly(opening)]
        choices.append(f"{self._raw(schema, closing, taken)} /{exactly(closing)}/")
        return self._rules.terminal(" | ".join(choices))

    def _raw(self, schema: Schema, closing: str, never_first: Iterable[str] = ()) -> str:
        """A string that is written as it is, up to its closing."""
        schema = self._enforced(schema)
        terms = [f"/{_TEXT}*/"]
        # This makes every other term costly, so it is left out where no such text could come.
        if CONTROL not in closing and schema.get("format") not in _FORMATS:
            terms.append(f"~/(?s:.*){exactly(closing)}(?s:.*)/")
        loosest = len(terms)
        if "enum" not in schema:
            terms += [rf"~/\s*{start}(?s:.*)/" for start in never_first]
        longest = _LONGEST_PATTERN if schema.keys() & {"pattern", "format"} else _LONGEST_RAW
        for part in _parts(schema):
            if "enum" in part:
                terms.append(f"/{any_of(map(exactly, part['enum']))}/")
            if "pattern" in part:
                terms.append(f"/{regex_to_lark(_anchored(part['pattern']), 'dw')}/")
            lengths = {key: part[key] for key in ("minLength", "maxLength") if key in part}
            counted = {key: length for key, length in lengths.items() if length <= longest}
            if counted != lengths:
                self._loosen(f"a length above {longest:,} characters")
            if counted:
                least, most = counted.get("minLength", 0), counted.get("maxLength", "")
                terms.append(f"/{_TEXT}{{{least},{most}}}/")
            if part.get("format") in _FORMATS:
                terms.append(f"/{_FORMATS[part['format']]}/")
            elif "format" in part:
                self._loosen(f"the format {part['format']}")
        if not _compiles(f'start: T\nT: ({" & ".join(terms)}) "."'):
            self._loosen("this pattern")
            del terms[loosest:]
        return f"({' & '.join(terms)})"

    def _enforced(self, schema: Schema) -> Schema:
        """A string's or a number's schema, with as many of its keywords as the matcher takes."""
        if (whole := _checked(json.dumps(schema))) is not None:
            return whole
        self._loosen(f"the schema {json.dumps(schema)[:120]}")
        kept = {"type": schema["type"]}
        for keyword, value in schema.items():
            if _checked(json.dumps(kept | {keyword: value})) is not None:
                kept[keyword] = value
        return _checked(json.dumps(kept)) or kept


def _checked(schema: str) -> Schema | None:
    try:
        checked = enforceable(json.loads(schema))
    except BadSchema:
        return None
    result: Schema = json.loads(checked)
    return result if len(result) == 1 or _compiles(f"start: %json {checked}") else None


def _compiles(lark: str) -> bool:
    is_error, warnings = LLMatcher.validate_grammar_with_warnings(lark)
    return not (is_error or warnings)


def _parts(schema: Schema) -> list[Schema]:
    return [schema, *(part for each in schema.get("allOf", ()) for part in _parts(each))]


def _anchored(pattern: str) -> str:
    """A schema's pattern may match anywhere, and a grammar's matches the whole."""
    depth, choices = 0, [""]
    for unit in re.findall(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]|.", pattern, re.S):
        depth += (unit == "(") - (unit == ")")
        if unit == "|" and not depth:
            choices.append("")
        else:
            choices[-1] += unit
    anything = "(?s:.*)"
    starts = (each[1:] if each.startswith("^") else anything + each for each in choices)
    return "|".join(
        each[:-1] if re.search(r"(?<!\\)\$\Z", each) else each + anything for each in starts
    )


def _words(schema: Schema, has_python: bool) -> str:
    values = [None] if schema["type"] == "null" else schema.get("enum", [True, False])
    return any_of([*map(json.dumps, values), *(map(repr, values) if has_python else ())])


def _quoted(text: str, notation: Literals) -> str:
    if notation.quote:
        return exactly(notation.quote + text + notation.quote)
    spellings = {json.dumps(text, ensure_ascii=is_ascii) for is_ascii in (False, True)}
    if notation.is_python and text.isprintable():
        spellings.add(repr(text))
    return any_of(map(exactly, sorted(spellings)))
