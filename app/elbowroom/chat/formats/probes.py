"""Render made-up replies through a chat template, to see what it writes around their parts."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from elbowroom.chat.formats.markers import ControlCodes
from elbowroom.chat.messages import Tool, ToolCall
from elbowroom.chat.template import TemplateRefusal

Entry = dict[str, Any]  # a message or a tool, as templates take it
# Takes messages, tools, and whether to add the generation prompt.
Render = Callable[[list[Entry], list[Entry], bool], str]

ASKED, THOUGHT, SAID, RESULT = "ProbeAsked", "ProbeThought", "ProbeSaid", "ProbeResult"
KEYS, VALUES = ("key_a", "key_b"), ("ValueA", "ValueB")
_TYPES: dict[str, Entry] = {
    **{key: {"type": "string"} for key in KEYS},
    "key_c": {"type": "integer"},
    "key_d": {"type": "array", "items": {"type": "string"}},
    "key_e": {"type": "object", "properties": {"flag": {"type": "boolean"}}},
}
_PARAMETERS = {
    "type": "object",
    "properties": {key: schema | {"description": "A value"} for key, schema in _TYPES.items()},
    "required": [KEYS[0]],
}
TOOLS = tuple(Tool(name, "Does a thing", _PARAMETERS) for name in ("probe_one", "probe_two"))
CALLS = tuple(
    ToolCall(call_id, tool.name, json.dumps(dict(zip(KEYS, VALUES, strict=True))))
    for call_id, tool in zip(("ProbeIdAa", "ProbeIdBb"), TOOLS, strict=True)
)


@dataclass(frozen=True)
class Prober:
    """Each result starts after the user's message, and is empty if the template refuses."""

    source: str
    render: Render
    controls: ControlCodes

    def prompt(self, *entries: Entry, tools: Sequence[Tool] = ()) -> str:
        return self._after_question(entries, tools, True)

    def turn(self, entry: Entry, tools: Sequence[Tool] = ()) -> str:
        return self._after_question([entry], tools, False)

    def whole(self, entries: Sequence[Entry], tools: Sequence[Tool], prompts: bool) -> str:
        messages = [{"role": "user", "content": ASKED}, *entries]
        try:
            return self.render(messages, [tool_entry(tool) for tool in tools], prompts)
        except TemplateRefusal:
            return ""

    def _after_question(
        self, entries: Sequence[Entry], tools: Sequence[Tool], prompts: bool
    ) -> str:
        return self.controls.encode(self.whole(entries, tools, prompts).rpartition(ASKED)[2])


def assistant_entry(text: str, reasoning: str = "", calls: Sequence[Entry] = ()) -> Entry:
    entry: Entry = {"role": "assistant", "content": text}
    if reasoning:  # templates know it by any of these names
        entry |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), reasoning)
    return entry | {"tool_calls": list(calls)} if calls else entry


def call_entry(call: ToolCall, arguments: object) -> Entry:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def tool_entry(tool: Tool) -> Entry:
    parameters = {"type": "object", "properties": {}} | tool.parameters
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}
