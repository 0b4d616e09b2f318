"""How a model writes tool calls, learnt from calls that its chat template has rendered."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from elbowroom.chat.formats.markers import (
    ELEMENT,
    GAP,
    SPACE,
    Marker,
    after_shared,
    exactly,
    loosely,
    without_leading,
)
from elbowroom.chat.formats.probes import CALLS, KEYS, SAID, VALUES
from elbowroom.chat.formats.reply_format import ReplyFormat
from elbowroom.chat.messages import ToolCall

# Private characters that stand for what changes from call to call.
NAME, KEY, _RECIPIENT, _ID, _INDEX = "\ue000\ue001\ue002\ue003\ue004"
NAME_CHARACTER = r"""[^\x00-\x20<>"'(){}\[\]\\]"""
ANY_NAME = f"(?P<name>{NAME_CHARACTER}{{1,128}})"
_SLOTS = {
    _RECIPIENT: f"{NAME_CHARACTER}{{0,128}}",
    _ID: "[0-9A-Za-z_.:-]{1,64}",
    _INDEX: "[0-9]{1,4}",
}
_ID_MEMBER = re.compile(rf'(,\s*"\w+":\s*"{_ID}"|"\w+":\s*"[{_ID}{_INDEX}]",)')
_TYPE_WORDS = "false|number|integer|boolean|array|object|null"


@dataclass(frozen=True)
class Literals:
    """Arguments in brackets: JSON, or a notation close to it."""

    is_python: bool = False  # name(key='value')
    quote: str = ""  # {key:QUOTEvalueQUOTE}, with no escapes


@dataclass(frozen=True)
class Tags:
    """Each argument between tags of its own. Strings are written as they are."""

    key_opening: str  # this and the next two are regular expressions
    string_opening: str
    value_opening: str  # differs where the tag names the type
    closing: str  # may hold KEY
    is_nested: bool = False  # lists and objects are tags too
    wrapper: tuple[str, str] | None = None  # that a string may have


@dataclass(frozen=True)
class Opening:
    """Regular expressions for all that comes before the first call's arguments."""

    whole: str  # holds NAME
    trigger: str  # its start, which makes a call certain; if it holds NAME, a declared one
    may_follow_text: bool = True


@dataclass(frozen=True)
class CallFormat:
    openings: tuple[Opening, ...]
    arguments: Literals | Tags
    separators: tuple[str, ...]  # between two calls' arguments; none if a turn has one call
    ending: str  # a regular expression that matches any part of the closing
    example: str  # of one call
    interrupts_reasoning: bool = False


def learn_call_format(
    write: Callable[[str, Sequence[ToolCall]], str], answered: str, form: ReplyFormat
) -> CallFormat | None:
    """`write` renders a turn with this text and these calls, and `answered` one with SAID."""
    turn_opening = answered.partition(SAID)[0].removesuffix(form.answer_opening)
    single = without_leading(after_shared(write("", CALLS[:1]), turn_opening), form.markers)
    numbered = replace(CALLS[0], text=json.dumps({KEYS[0]: 17}))
    if not (cut := _cut(single, write("", [numbered]))):
        return None
    head, arguments, notation, tail = cut
    heads = [head]
    lead, follows_text, _ = write(SAID, CALLS[:1]).partition(SAID)[2].partition(head)
    if follows_text and head.startswith(CALLS[0].name) and not ELEMENT.search(lead):
        heads.append(lead.lstrip() + head)  # a first call has its lead from the prompt
    separators: tuple[str, ...] = ()
    if len(both := write("", CALLS).split(arguments)) == 3 and CALLS[1].name in both[1]:
        separators = _regex(_slotted(both[1])), _regex(_slotted(tail) + _slotted(heads[-1]))
    ending = ""
    for piece in re.split(r"(?=[<\x01])", _slotted(tail).strip())[::-1]:
        ending = f"({_regex(piece)}{GAP}{ending})?" if piece.strip() else ending
    openings = tuple(_opening(_slotted(head), form) for head in heads)
    return CallFormat(openings, notation, separators, ending, single)


def _cut(call: str, numbered: str) -> tuple[str, str, Literals | Tags, str] | None:
    """What comes before the arguments, the arguments, their notation, and what follows."""
    marks = CALLS[0].name, KEYS[0], VALUES[0], KEYS[1], VALUES[1]
    if not (
        found := re.fullmatch("(.*{}.*?){}(.*?){}(.*){}(.*?){}(.*)".format(*marks), call, re.S)
    ):
        return None
    head, before_value, between, _, tail = found.groups()
    notation: Literals | Tags
    if bracket := re.search(r'(\{\s*"|\(|\{)\Z', head):
        quote = before_value.removeprefix(":").strip() if bracket[0] == "{" else ""
        notation = Literals(bracket[0] == "(", quote)
        start, closed = bracket.start(), re.match(r".*?[})]", tail, re.S)
    else:
        between, tail = between.replace(KEYS[0], KEY), tail.replace(KEYS[1], KEY)
        closed = re.match(rf".*?{KEY}.*?>|.*?(?:{ELEMENT.pattern})", between, re.S)
        key_opening = between[closed.end() :].strip() if closed else ""
        if not (closed and key_opening and head.rstrip().endswith(key_opening)):
            return None
        before_number = numbered.rpartition("17")[0].rpartition(KEYS[0])[2] or before_value
        openings = _value_openings(before_value, before_number)
        notation = Tags(loosely(key_opening), *openings, closed[0])
        start = head.rindex(key_opening)
        closed = re.match(exactly(closed[0].replace(KEY, KEYS[1])), found[5])
    if not closed:
        return None
    end = found.start(5) + closed.end()
    return call[:start], call[start:end], notation, call[end:]


def _value_openings(before_string: str, before_number: str) -> tuple[str, str]:
    string = loosely(before_string.rstrip()) + exactly(before_string[len(before_string.rstrip()) :])
    words = [set(re.findall(r"\w+", text)) for text in (before_string, before_number)]
    if len(own := words[0] - words[1]) != 1:
        return string, string
    return string, string.replace(own.pop(), f"({'|'.join([_TYPE_WORDS, *words[1] - words[0]])})")


def _slotted(text: str) -> str:
    for call in CALLS:
        text = text.replace(call.name, NAME).replace(call.id, _ID)
    # A name that is written twice counts the second time.
    text = text.replace(NAME, _RECIPIENT, max(0, text.count(NAME) - 1))
    return re.sub(r'(?<=[:"])\d+', _INDEX, text)


def _regex(slotted: str) -> str:
    """Ids are made here, so a model need not write one in a JSON object."""
    parts = _ID_MEMBER.split(slotted)
    regex = SPACE.join(
        f"({loosely(part)})?" if at % 2 else loosely(part)
        for at, part in enumerate(parts)
        if part.strip()
    )
    for slot, meaning in _SLOTS.items():
        regex = regex.replace(slot, meaning)
    return regex


def _opening(head: str, form: ReplyFormat) -> Opening:
    """The trigger is the first tag that begins nothing else, or failing that the whole head."""
    before = head.partition(NAME)[0]
    starts = [before[: tag.end()] for tag in ELEMENT.finditer(before)]
    starts += [before] if before.startswith("<") else []
    others = [text.strip() for text in (*form.markers, form.ending) if text.strip()]
    distinct = (
        trigger
        for trigger in map(_regex, starts)
        if all(Marker(trigger).end(other, 0) is None for other in others)
    )
    whole = _regex(head)
    return Opening(whole, next(distinct, whole), head[0] not in (NAME, _RECIPIENT))
