"""Whatever the real matcher lets through is valid, as an independent validator sees it."""

import json
import random
import re
from datetime import date, datetime, time
from decimal import Decimal
from typing import Literal
from uuid import UUID

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator, FormatChecker

from elbowroom.chat.formats.constraint import Constraint, Entry
from elbowroom.chat.formats.reply_format import Reasoning, ReplyFormat
from elbowroom.chat.json_schema import ANY_OBJECT, enforceable
from elbowroom.errors import BadSchema
from elbowroom.worker.grammar.masks import Masks
from elbowroom.worker.grammar.protocol import Begin, End, GrammarFault, TokenPiece

WORDS = ['"a"', '"b":', '"ab":', "true", "null", "é", "\u0663", "\\n", "</think>", "<think>", ">x"]
TEXTS = [b"", *(bytes([byte]) for byte in range(256)), *(word.encode() for word in WORDS)]
CLOSERS = [TEXTS.index(text) for text in (b"", b'"', b"}", b"]", b",", b'"a"', b'"b":', b"1")]
FORMATS = FormatChecker(["ipv4", "ipv6"])
for name, parse in {
    "date": date.fromisoformat,
    "time": lambda text: time.fromisoformat(text.upper()),
    "date-time": lambda text: datetime.fromisoformat(text.upper()),
    "uuid": UUID,
}.items():
    FORMATS.checks(name, ValueError)(
        lambda value, p=parse: not isinstance(value, str) or [p(value)]
    )


@pytest.fixture(scope="module")
def masks():
    return Masks([TokenPiece(text, not text) for text in TEXTS])


def begin(masks, schema):
    plain = ReplyFormat(Reasoning("<think>", "</think>", ""))
    return masks.begin(Begin(Constraint(plain, enforceable(schema)), Entry.START.encode()))


def allowed(mask):
    return sorted(mask.tokens if mask.are_allowed else set(range(len(TEXTS))) - set(mask.tokens))


def written(masks, schema, chance):
    """By a model that picks at random. None if it never finishes; raises if it is refused."""
    text, mask = b"", begin(masks, schema)
    for _ in range(150):
        if isinstance(mask, GrammarFault):
            raise BadSchema(mask.reason)
        if isinstance(mask, End):
            return text.decode()
        tokens = allowed(mask)
        closers = [token for token in CLOSERS if token in tokens]
        token = chance.choice(closers if closers and chance.random() < 0.4 else tokens)
        if not token:
            return text.decode()
        text, mask = text + TEXTS[token], masks.after(token)
    return None


def check(schema, text):
    exact = json.loads(json.dumps(schema), parse_float=Decimal)
    value = json.loads(text, parse_float=Decimal)
    Draft202012Validator(exact, format_checker=FORMATS).validate(value)


def follow(masks, mask, text):
    """The mask after this text, or None if it is not allowed."""
    for byte in text.encode():
        if isinstance(mask, End) or byte + 1 not in allowed(mask):
            return None
        mask = masks.after(byte + 1)
    return mask


def takes(masks, schema, text):
    mask = follow(masks, begin(masks, schema), text)
    return isinstance(mask, End) or bool(mask and 0 in allowed(mask))


def some(kind, **optional):
    return st.fixed_dictionaries({"type": st.just(kind)}, optional=optional)


COUNTS, NAMES = st.integers(0, 3), st.sampled_from(["a", "b", "ab", "é", 'q"', "a/b"])
BOUNDS = st.integers(-120, 120) | st.integers(-2000, 2000).map(lambda whole: whole / 100)
NUMBERS = dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], BOUNDS)
VALUES = st.sampled_from([None, True, 0, 1, 2.5, -7, "", "a", "é\n", [1], {"a": 1}])
LEAVES = st.one_of(
    some("integer", **NUMBERS, multipleOf=st.integers(1, 9)),
    some("number", **NUMBERS, multipleOf=st.sampled_from([2, 0.5, 0.25, 0.1])),
    some(
        "string",
        minLength=COUNTS,
        maxLength=st.integers(0, 12),
        pattern=st.sampled_from(["^a+$", "b", r"^\d{2}", "^[^a]", "^(a|é)b?$", r"^\w+$", "^.$"]),
    ),
    some("string", format=st.sampled_from(sorted(FORMATS.checkers))),
    some(["boolean", "null"]),
    st.fixed_dictionaries({"enum": st.lists(VALUES, min_size=1)}, optional={"minimum": COUNTS}),
    st.fixed_dictionaries({"const": VALUES}),
    st.just({"$ref": "#/$defs/small"}),
    st.just({"$ref": "#/$defs/small", "minimum": 3}),
)


def holders(parts):
    listed = st.lists(parts, min_size=1, max_size=3)
    return st.one_of(
        some(
            "array",
            items=parts | st.booleans(),
            prefixItems=listed,
            minItems=COUNTS,
            maxItems=COUNTS,
        ),
        some(
            "object",
            properties=st.dictionaries(NAMES, parts, max_size=3),
            patternProperties=st.dictionaries(st.sampled_from(["^a", "b$"]), parts, max_size=1),
            required=st.lists(NAMES, unique=True, max_size=3),
            additionalProperties=parts | st.booleans(),
            minProperties=COUNTS,
            maxProperties=COUNTS,
        ),
        *(st.fixed_dictionaries({name: listed}) for name in ("anyOf", "allOf", "oneOf")),
    )


SCHEMAS = st.recursive(LEAVES, holders, max_leaves=5).map(
    lambda schema: schema | {"$defs": {"small": {"type": "integer", "minimum": 0, "maximum": 5}}}
)


@settings(max_examples=120)
@given(SCHEMAS)
def test_a_schema_is_enforced_or_refused(masks, schema):
    chance = random.Random(1)
    for attempt in range(3):
        try:
            text = written(masks, schema, chance)
        except BadSchema:
            assert attempt == 0
            return
        if text is not None and not re.search(r"\d[eE][-+]?\d\d", text):  # beyond `Decimal`
            check(schema, text)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer", "minimum": 10, "maximum": 20}, "15", "21"),
        ({"type": "number", "exclusiveMinimum": 0}, "0.5", "0.0"),
        ({"type": "number", "exclusiveMinimum": 2, "maximum": 2.9}, "2.01", "2"),
        ({"type": "number", "minimum": -0.5, "exclusiveMaximum": 0}, "-0.25", "-0"),
        ({"type": "number", "exclusiveMaximum": 1}, "0.9", "1.0"),
        ({"type": "integer", "exclusiveMinimum": 0, "exclusiveMaximum": 2}, "1", "2"),
        ({"type": "string", "format": "hostname"}, '"a.example"', f'"{"a." * 130}a"'),
        ({"type": "integer", "multipleOf": 7}, "49", "50"),
        ({"type": "string", "minLength": 2, "maxLength": 2}, '"éé"', '"é"'),
        ({"type": "string", "pattern": r"^\d$"}, '"3"', '"\u0663"'),
        ({"type": "string", "pattern": r"^\w$"}, '"e"', '"é"'),
        ({"type": "string", "pattern": '^[^"]+$'}, r'"a\\\n"', r'"a\""'),
        ({"type": "string", "pattern": r"^[^\\/]+$"}, r'"é\""', r'"a\\"'),
        ({"type": "string", "pattern": r"^[\x00-\x1f]$"}, r'"\t"', r'"\""'),
        ({"type": "string", "pattern": r"^\p{Cc}$"}, r'"\t"', r'"\""'),
        ({"type": "string", "pattern": r"^a(\x01|\v|\x41)b$"}, '"aAb"', '"ab"'),
        ({"type": "string", "pattern": r"^\[[]\d-][[:alpha:]]\]]$"}, '"[-a]]"', '"[aa]]"'),
        (
            {"patternProperties": {'^[^"]$': {}}, "additionalProperties": False},
            '{"a":1}',
            r'{"\"":1}',
        ),
        ({"type": "string", "format": "date"}, '"2024-02-29"', '"2023-02-29"'),
        ({"type": "string", "format": "time"}, '"23:59:59Z"', '"23:59:60Z"'),
        ({"type": "string", "format": "email"}, '"a@b.example"', '"a"'),
        ({"type": "array", "items": {"$ref": "#"}, "maxItems": 1}, "[[[]]]", "[[],[]]"),
        ({"properties": {"a": {"const": 1}}}, '{"a":1,"b":2}', '{"a":1,"a":2}'),
        ({"properties": {"a": {"const": 1}}}, '{"a":1}', '{"\\u0061":2}'),
        ({"properties": {"a/": {"const": 1}}}, '{"a/":1}', '{"a\\/":2}'),
        (
            {"properties": {"not": {"const": 1}}, "title": "T", "default": 5},
            '{"not":1}',
            '{"not":2}',
        ),
        (json.loads(ANY_OBJECT), '{\n  "a": [1]\n}', "[1]"),
        (json.loads(ANY_OBJECT), "{ }", "{" + " " * 50 + "}"),
        (json.loads(ANY_OBJECT), "{\n}", "{" + "\n" * 5 + "}"),
    ],
)
def test_a_keyword_keeps_out_only_what_it_should(masks, schema, good, bad):
    assert takes(masks, schema, good)
    assert not takes(masks, schema, bad)


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        *(
            ({"properties": {"a": {keyword: value}}}, keyword)
            for keyword, value in {
                "uniqueItems": True,
                "not": {},
                "if": {},
                "contains": {},
                "dependentRequired": {},
                "unevaluatedProperties": False,
                "propertyNames": {"maxLength": 1},
                "nullable": True,
                "maxlength": 3,
                "x-guidance": {"lenient": True},
                "minProperties": 2,
                "maximum": 2**60,
                "$ref": "#/nowhere",
            }.items()
        ),
        ({"$ref": "other.json"}, "$ref"),
        ({"enum": ["a", "\x1b[0m"]}, "enum with a control character"),
        ({"type": "string", "pattern": r"^a\x01b$"}, "cannot be used"),
        ({"description": "a" * 200_000}, "200,000 characters"),
        ({"oneOf": [{"type": "object", "properties": {"a": {"const": "x"}}}] * 2}, "oneOf"),
        ({"oneOf": [{"properties": {"a": {"const": tag}}} for tag in "xy"]}, "oneOf"),
        ({"type": "string", "format": "colour"}, "colour"),
        ({"type": "string", "pattern": "(?=a)"}, "look"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "minimum"),
        ({"type": "integer", "format": "int32"}, "int32"),
        ({"minimum": 1, "exclusiveMinimum": True}, "exclusiveMinimum"),
        ({"type": "text"}, "text"),
        ({"type": "string", "minLength": "2"}, "minLength"),
        ({"type": "integer", "minimum": "2"}, "minimum"),
        ({"type": "object", "required": "a"}, "required"),
        ({"enum": "a"}, "enum"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(masks, schema, named):
    with pytest.raises(BadSchema, match=re.escape(named)):
        written(masks, schema, random.Random(1))


class Leaf(pydantic.BaseModel):
    kind: Literal["leaf"] = "leaf"


class Branch(pydantic.BaseModel):
    kind: Literal["branch", "twig"]
    next: "Leaf | Branch" = pydantic.Field(discriminator="kind")


def test_a_union_that_a_property_tells_apart(masks):
    schema = Branch.model_json_schema()
    assert takes(masks, schema, '{"kind":"twig","next":{"kind":"branch","next":{"kind":"leaf"}}}')
    assert not takes(masks, schema, '{"kind":"twig","next":{}}')
    assert not takes(masks, schema, '{"kind":"twig","next":{"kind":"twig"}}')
