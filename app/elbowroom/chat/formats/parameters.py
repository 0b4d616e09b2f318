"""Read a tool's JSON schema as plain alternatives, each of one type.

Clients send schemas of every quality, so whatever makes no sense is skipped.
"""

from contextlib import suppress
from itertools import product
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

TYPES = ("string", "number", "boolean", "null", "array", "object")
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "enum")
_KEYWORDS = {
    "string": ("enum", "pattern", "format", "minLength", "maxLength"),
    "number": _NUMBERS,
    "integer": _NUMBERS,
    "boolean": ("enum",),
    "null": (),
    "array": ("items", "prefixItems", "minItems", "maxItems"),
    "object": ("properties", "required", "additionalProperties", "patternProperties"),
}
_SHAPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("properties", "patternProperties"), dict),
    **dict.fromkeys(("required", "prefixItems", "enum"), list),
    **dict.fromkeys(("items", "additionalProperties"), (dict, bool)),
    **dict.fromkeys(("minItems", "maxItems"), int),
}
_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_MOST_STEPS = 4096  # references and combinations could otherwise multiply without end
_DEEPEST = 32


class ParameterSchema:
    def __init__(self, root: Schema) -> None:
        self.root = {"allOf": [{"type": "object"}, root or {"properties": {}}]}
        self.loosened = ""  # a keyword that the alternatives do not hold to
        self._document, self._steps = root, 0

    def alternatives(self, schema: object) -> list[Schema]:
        """Each has one "type" and that type's keywords. Its "allOf" lists repeated keywords."""
        self._steps = 0
        found = self._expanded(schema, 0)
        if not found and schema is not False:
            self.loosened = "a schema that no value fits"
            found = self._expanded({}, 0)
        return found

    def member(self, schema: object, key: str | int) -> object:
        """The schema of a property or an item, whichever alternative it is in."""
        found = []
        for each in self.alternatives(schema):
            if isinstance(key, int) and each["type"] == "array":
                found.append([*each.get("prefixItems", ())[key:], each.get("items", {})][0])
            elif each["type"] == "object" and key in each.get("properties", ()):
                found.append(each["properties"][key])
            elif each["type"] == "object" and (key in each.get("required", ()) or is_open(each)):
                found.append(each.get("additionalProperties") or {})
        return {"anyOf": found}

    def _expanded(self, schema: object, depth: int) -> list[Schema]:
        self._steps += 1
        if self._steps > _MOST_STEPS or depth > _DEEPEST:
            self.loosened, schema = "so many combinations", {}
        if schema is False:
            return []
        schema = schema if isinstance(schema, dict) else {}
        found = self._own(schema)
        parts = [[part] for part in _listed(schema.get("allOf"))]
        parts += [listed for key in ("anyOf", "oneOf") if (listed := _listed(schema.get(key)))]
        parts += [[self._target(schema["$ref"])]] if "$ref" in schema else []
        for choices in parts:
            others = [each for choice in choices for each in self._expanded(choice, depth + 1)]
            self._steps += len(found) * len(others) // len(TYPES)
            if self._steps <= 2 * _MOST_STEPS:
                found = [both for pair in product(found, others) if (both := self._both(*pair))]
            else:
                self.loosened = "so many combinations"
        return [*found, {"type": "null"}] if schema.get("nullable") is True else found

    def _own(self, schema: Schema) -> list[Schema]:
        named = schema.get("type")
        kinds = [kind for kind in _KEYWORDS if kind == named or kind in _listed(named)]
        if not kinds and ("properties" in schema or "items" in schema):
            kinds = ["object" if "properties" in schema else "array"]
        if "object" in (kinds or TYPES) and schema.keys() & {"minProperties", "maxProperties"}:
            self.loosened = "a count of properties"
        found = [
            {"type": kind}
            | {
                keyword: schema[keyword]
                for keyword in _KEYWORDS[kind]
                if keyword in schema and isinstance(schema[keyword], _SHAPES.get(keyword, object))
            }
            for kind in kinds or TYPES
        ]
        if not (values := [schema["const"]] if "const" in schema else _listed(schema.get("enum"))):
            return list(map(_without_enum, found))
        pairs = product(found, _constants(values))
        return [both for own, one in pairs if (both := self._both(_without_enum(own), one))]

    def _target(self, reference: object) -> object:
        place: Any = self._document
        with suppress(LookupError, TypeError, ValueError):
            start, *steps = unquote(str(reference)).split("/")
            for step in steps:
                step = step.replace("~1", "/").replace("~0", "~")
                place = place[int(step) if isinstance(place, list) else step]
            return place if start == "#" else {}
        return {}

    def _both(self, one: Schema, other: Schema) -> Schema | None:
        kinds = {one["type"], other["type"]}
        if len(kinds) > 1 and kinds != {"integer", "number"}:
            return None
        both = one | other | {"type": min(kinds)}
        for key in [
            key for key in one if key in other and key != "type" and one[key] != other[key]
        ]:
            if key == "properties":
                both[key] = one[key] | other[key]
                for name in one[key].keys() & other[key].keys():
                    both[key][name] = {"allOf": [one[key][name], other[key][name]]}
            elif key in ("required", "allOf"):
                both[key] = [*one[key], *other[key]]
            elif key == "items":
                both[key] = {"allOf": [one[key], other[key]]}
            elif key == "enum":
                both[key] = [value for value in one[key] if value in other[key]]
            elif both["type"] in ("array", "object"):
                self.loosened = f"{key} twice for one value"
            else:
                both["allOf"] = [*both.get("allOf", ()), {key: one[key]}]
        for closed in (each for each in (one, other) if each.get("additionalProperties") is False):
            if both.get("properties", {}).keys() - closed.get("properties", {}).keys():
                self.loosened = "additionalProperties beside allOf"
        return None if both.get("enum") == [] else both


def is_open(schema: Schema) -> bool:
    """Whether to let a model add properties. Beside declared ones they are mostly mistakes."""
    is_free = "properties" not in schema
    return schema.get("additionalProperties", is_free) is not False or "patternProperties" in schema


def outline(root: Schema) -> Schema:
    """Only the names and types of a tool's arguments, and which of them are required."""
    parameters = ParameterSchema(root)
    first = parameters.alternatives(parameters.root)[0]
    types = {
        name: {"type": [each["type"] for each in parameters.alternatives(schema)]}
        for name, schema in first.get("properties", {}).items()
    }
    return {"properties": types, "required": first.get("required", [])}


def type_of(value: object) -> str:
    return _NAMES.get(type(value)) or ("array" if isinstance(value, list) else "object")


def _constants(values: list[Any]) -> list[Schema]:
    found: list[Schema] = []
    for kind in dict.fromkeys(map(type_of, values)):
        same = [value for value in values if type_of(value) == kind]
        if kind == "array":
            for value in same:
                items = [{"const": item} for item in value]
                found.append({"type": kind, "prefixItems": items, "items": False})
                found[-1]["minItems"] = len(items)
        elif kind == "object":
            for value in same:
                members = {key: {"const": item} for key, item in value.items()}
                found.append({"type": kind, "properties": members, "required": list(value)})
        else:
            found.append({"type": kind} if kind == "null" else {"type": kind, "enum": same})
    return found


def _without_enum(schema: Schema) -> Schema:
    return {key: value for key, value in schema.items() if key != "enum"}


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
