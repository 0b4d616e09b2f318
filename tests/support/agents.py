"""A scripted model for the server's dialects. A cue in the prompt chooses what it says."""

import json

from tests.support.families import FAMILIES
from tests.support.scripted import CUES, scripted

ASKED = "Is it raining?"  # it thinks, says "Checking." and calls `weather` for two cities
CALLS = [{"city": "Zürich"}, {"city": "Oslo"}]
RESULT = f"rain{CUES[1]}"  # it thinks, and says `ANSWER`
ANSWER = "Rain in both 🌧. END of report"
ASK_NAMESPACED, ASK_CUSTOM = CUES[2:4]
PATCH = '*** Begin\n+"x"'
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Today's weather", "parameters": SCHEMA}
CLOCK = {"name": "clock", "parameters": {"type": "object", "additionalProperties": False}}
INFILL = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]


def _call(name, arguments):
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"


def scripted_agent(path):
    family = FAMILIES["json"]
    calls = "\n".join(_call("weather", arguments) for arguments in CALLS)
    replies = (
        f"<think>Need both.</think>Checking.\n{calls}",
        f"<think>Got it.</think>{ANSWER}",
        _call("mcp__sky__weather", CALLS[1]),
        _call("apply_patch", {"input": PATCH}),
    )
    shows_variables = "{{ flavour }}{{ reasoning_effort }}{{ 'no' * (enable_thinking is false) }}"
    tokens = family.tokens | {"control": [*family.tokens["control"], *INFILL]}
    ended = (f"{reply}<|im_end|>" for reply in replies)
    return scripted(path, shows_variables + family.template, tokens, *ended)
