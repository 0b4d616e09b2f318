"""Reading tool calls: their arguments, and which of them a template can be given."""

import json
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from elbowroom.chat.messages import Part, ToolCall, ToolResult

DECLINED = "Not run: the user declined this call."
STOPPED = "Stopped by the user. The tool may have done part of its work."
NOT_RUN = "Not run: the reply ended first."
_NO_RESULT = "There is no result: the reply was cut off."
# Python counts fillers and variation selectors as printable, but they are drawn as nothing.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    try:
        arguments = json.loads(call.text)
        json.dumps(arguments, allow_nan=False)  # The SDK would send 1e999 as null.
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def shown_arguments(call: ToolCall, indent: int | None = 2) -> str:
    """As the tool would get them."""
    arguments = arguments_of(call)
    text = (
        call.text if arguments is None else json.dumps(arguments, indent=indent, ensure_ascii=False)
    )
    return visible(text)


def visible(text: str) -> str:
    """What is invisible, or would reorder the text, is escaped."""

    def escaped(found: re.Match[str]) -> str:
        is_seen = found[0].isprintable() and not _BLANK.match(found[0])
        return found[0] if is_seen else json.dumps(found[0])[1:-1]

    return re.sub(r"[^\n -~]", escaped, text)


def answered(parts: Iterable[Part]) -> tuple[Part, ...]:
    """As a template needs them: no half-written call, and a result for every other."""
    kept: list[Part] = []
    for is_tool, group in groupby(parts, lambda part: isinstance(part, ToolCall | ToolResult)):
        run = list(group)
        if is_tool:
            calls = [p for p in run if isinstance(p, ToolCall) and arguments_of(p) is not None]
            results = {part.id for part in run if isinstance(part, ToolResult)}
            whole = {call.id for call in calls}
            run = [p for p in run if isinstance(p, ToolCall | ToolResult) and p.id in whole]
            run += [
                ToolResult(c.id, c.name, _NO_RESULT, True) for c in calls if c.id not in results
            ]
        kept += run
    return tuple(kept)
