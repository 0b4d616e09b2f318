"""Which JSON schemas a reply can be held to. A keyword is enforced, or the schema is refused.

The matcher refuses much by itself. This covers what it would ignore or loosen.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any
from urllib.parse import unquote

from elbowroom.errors import BadSchema

ANY_OBJECT = '{"type": "object"}'

# These describe a value, and allow any.
_ANNOTATIONS = {
    *("$schema", "$comment", "title", "description", "default", "examples"),
    *("deprecated", "readOnly", "writeOnly", "discriminator"),
}
_NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_VALUES = {
    *("type", "enum", "const", "required", "pattern", "format", "$ref", *_NUMBERS),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
_ONE_SCHEMA = {"items", "additionalProperties"}
_LISTED_SCHEMAS = {"anyOf", "allOf", "oneOf", "prefixItems"}
_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}
_LARGEST_EXACT = 2**53  # the matcher holds numbers as floats
_DEEPEST = 32
_LONGEST = 200_000
_COMPACT = (",", ":")

# The matcher's own formats allow a year 0, 29 February in any year, and a 61st second.
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DATE = f"({_YEAR}-(0[13-9]-..|1.-..|02-[01].|02-2[0-8])|(..{_FOURTH}|{_FOURTH}00)-02-29)"
_FORMATS: dict[str, dict[str, object]] = {
    "date": {"pattern": f"^{_DATE}$"},
    "time": {"pattern": "^..:..:[0-5]"},
    "date-time": {"pattern": f"^{_DATE}...:..:[0-5]"},
    "hostname": {"maxLength": 253},
    **{name: {} for name in ("duration", "email", "ipv4", "ipv6", "uri", "uuid")},
}
_EXCLUSIVE = {"exclusiveMinimum": ("minimum", 1), "exclusiveMaximum": ("maximum", -1)}
_LEAST_MARGIN = 1e-15
_UNWRITABLE = r"[\x00-\x07\x0b\x0e-\x1f\x7f]"
_PART = re.compile(
    r"(?P<opens>\[\^?\]?)|(?P<closes>\])"
    r"|(?P<may_hold>\\[xuUpP]\{[^{}]*\}|\\(x\w{2}|u\w{4}|U\w{8}|[pP]\w|[av])"
    rf"|\\?{_UNWRITABLE})|\\.",
    re.DOTALL,
)
_MOST_TRIED = 32  # properties, and values of each: references would otherwise multiply the work


def enforceable(schema: dict[str, Any]) -> str:
    """The schema as `GenerationRequest` takes it. Raises `BadSchema`."""
    if len(json.dumps(schema, ensure_ascii=False, separators=_COMPACT)) > _LONGEST:
        raise BadSchema(f"it has more than {_LONGEST:,} characters")
    walk = _Walk()
    checked = walk.checked(schema, "#", 0)
    for reference in walk.references:
        if not isinstance(reference, str) or unquote(reference) not in walk.places:
            raise BadSchema(f"$ref {repr(reference)[:80]} leads to no part of this schema")
    is_renamable = not any("/oneOf/" in str(reference) for reference in walk.references)
    for union in walk.unions if is_renamable else ():
        if choices := told_apart(union["oneOf"], walk.places):
            del union["oneOf"]
            union["anyOf"] = choices
    return json.dumps(checked)


class _Walk:
    def __init__(self) -> None:
        self.places: dict[str, object] = {}
        self.unions: list[dict[str, Any]] = []
        self.references: list[object] = []

    def checked(self, schema: object, place: str, depth: int) -> object:
        if isinstance(schema, bool):
            self.places[place] = schema
            return schema
        if not isinstance(schema, dict):
            raise BadSchema(f"{place[:200]} is not a schema")
        if depth > _DEEPEST:
            raise BadSchema(f"it is nested more than {_DEEPEST} deep")
        kept = {
            keyword: self._value(keyword, value, place, depth + 1)
            for keyword, value in schema.items()
            if not _allows_anything(keyword, value, place)
        }
        self.places[place] = kept
        if "oneOf" in kept and "anyOf" not in kept:
            self.unions.append(kept)
        if "$ref" in kept:
            self.references.append(kept["$ref"])
        if not _counts_distinct_properties(kept):
            raise _not_enforced("minProperties above 1", place)
        if tighter := _format_rules(kept, place) | _inner_bounds(kept, place):
            kept["allOf"] = [*kept.get("allOf", ()), tighter]
        return kept

    def _value(self, keyword: str, value: Any, place: str, depth: int) -> Any:
        within = f"{place}/{keyword}"
        if keyword == "pattern" and isinstance(value, str):
            return writable_part(value)
        if keyword in _VALUES:
            for leaf in _leaves(value):
                if isinstance(leaf, int | float) and abs(leaf) >= _LARGEST_EXACT:
                    raise _not_enforced(f"{keyword} with a number beyond 2^53", place)
                if isinstance(leaf, str) and not is_writable(leaf):
                    raise _not_enforced(f"{keyword} with a control character", place)
            return value
        if keyword in _ONE_SCHEMA:
            return self.checked(value, within, depth)
        if keyword in _LISTED_SCHEMAS and isinstance(value, list):
            return [self.checked(part, f"{within}/{at}", depth) for at, part in enumerate(value)]
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            key = writable_part if keyword == "patternProperties" else str
            return {
                key(name): self.checked(part, f"{within}/{_pointer(name)}", depth)
                for name, part in value.items()
            }
        if keyword in _LISTED_SCHEMAS | _NAMED_SCHEMAS:
            raise BadSchema(f"{within[:200]} does not hold schemas")
        raise _not_enforced(f"the keyword {keyword[:80]}", place)


def _allows_anything(keyword: str, value: object, place: str) -> bool:
    return (
        keyword in _ANNOTATIONS
        or (keyword == "$id" and place == "#")
        or (keyword == "uniqueItems" and value is False)
        or (keyword == "propertyNames" and value == {"type": "string"})
    )


def _format_rules(schema: dict[str, Any], place: str) -> dict[str, object]:
    if "format" not in schema:
        return {}
    if (name := str(schema["format"])) not in _FORMATS:
        raise _not_enforced(f"the format {name[:80]}", place)
    return _FORMATS[name]


def _inner_bounds(schema: dict[str, Any], place: str) -> dict[str, object]:
    """The matcher lets a whole bound into a range that it opens: 2 into (2, 2.5]."""
    bounds: dict[str, object] = {}
    for keyword, (inclusive, inwards) in _EXCLUSIVE.items():
        if keyword in schema:
            if type(bound := schema[keyword]) not in (int, float):
                raise _not_enforced(f"{keyword} that is not a number", place)
            if bound % 1 == 0 and bound * inwards >= 0:
                bounds[inclusive] = bound + inwards * max(math.ulp(bound), _LEAST_MARGIN)
    return bounds


def _counts_distinct_properties(schema: dict[str, Any]) -> bool:
    """The matcher would count a name that is written twice as two."""
    least, required = schema.get("minProperties"), schema.get("required")
    certain = len(set(map(str, required))) if isinstance(required, list) else 0
    return not isinstance(least, int) or least <= max(1, certain)


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield value


def _pointer(name: str) -> str:
    return name.replace("~", "~0").replace("/", "~1")


def _not_enforced(what: str, place: str) -> BadSchema:
    return BadSchema(f"{what}, at {place[:200]}, cannot be enforced")


def is_writable(text: str) -> bool:
    return not re.search(_UNWRITABLE, text)


def writable_part(pattern: str) -> str:
    """The pattern, in Rust's syntax, less those characters."""
    depth = 0

    def narrowed(part: re.Match[str]) -> str:
        nonlocal depth
        before = depth
        depth = max(0, depth + bool(part["opens"]) - bool(part["closes"]))
        is_alone = part["may_hold"] and not depth
        start = "[" if is_alone or (depth and not before) else ""
        end = f"--{_UNWRITABLE}]" if is_alone or (before and not depth) else ""
        return f"{start}{part[0]}{end}"

    return _PART.sub(narrowed, pattern)


def told_apart(choices: list[Any], places: Mapping[str, Any]) -> list[Any] | None:
    """Choices of which a value can follow only one, or None if that is not certain."""
    objects = [_meant(choice, places) for choice in choices]
    if not objects or any(each.get("type") != "object" for each in objects):
        return None
    for name in islice(objects[0].get("properties", ()), _MOST_TRIED):
        if _tells_apart(name, objects, places):
            return [
                choice if _requires(meant, name) else {"allOf": [choice, {"required": [name]}]}
                for choice, meant in zip(choices, objects, strict=True)
            ]
    return None


def _tells_apart(name: str, objects: list[dict[str, Any]], places: Mapping[str, Any]) -> bool:
    seen: set[str] = set()
    for each in objects:
        tag = _meant(each.get("properties", {}).get(name), places)
        values = [tag["const"]] if "const" in tag else tag.get("enum")
        if not (isinstance(values, list) and 0 < len(values) <= _MOST_TRIED):
            return False
        if not all(isinstance(value, str) and value not in seen for value in values):
            return False
        seen.update(values)
    return True


def _requires(schema: dict[str, Any], name: str) -> bool:
    required = schema.get("required")
    return isinstance(required, list) and name in required


def _meant(schema: object, places: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(schema, dict) and "$ref" in schema:
        schema = places[unquote(schema["$ref"])]
    return schema if isinstance(schema, dict) else {}
