"""Scripted models that call tools."""

import json

from tests.support.families import FAMILIES
from tests.support.scripted import scripted

_FAMILY = FAMILIES["json"]
# The cue for the second reply is there only while a result is the last thing in the prompt.
_TEMPLATE = _FAMILY.template.replace("<tool_response>", "<tool_response>{{ '~' * loop.last }}")


def calling(path, *calls, before="", then="All done."):
    """Makes these (name, arguments) calls, and answers their results. With no `then`, for ever."""
    written = (json.dumps({"name": name, "arguments": arguments}) for name, arguments in calls)
    first = before + "".join(f"\n<tool_call>\n{call}\n</tool_call>" for call in written)
    replies = [f"{reply}<|im_end|>" for reply in (first, then) if reply]
    return scripted(path, _TEMPLATE, _FAMILY.tokens, *replies)
