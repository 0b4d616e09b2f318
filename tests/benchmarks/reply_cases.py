"""Replies for any chat template: those that it writes itself, and the ways real models stray."""

import json
import re
from dataclasses import dataclass, field, replace
from itertools import product

from elbowroom.chat.messages import Tool
from elbowroom.chat.template import ChatTemplate, TemplateRefusal
from tests.support.replies import Read


def _tool(name, required=(), **properties):
    described = {key: schema | {"description": f"The {key}"} for key, schema in properties.items()}
    parameters = {"type": "object", "properties": described, "required": list(required)}
    return Tool(name, f"Runs {name}", parameters)


TEXT = {"type": "string"}
STOP = {"type": "object", "properties": {"place": TEXT, "rest": {"type": "boolean"}}}
TOOLS = (
    _tool("forecast", ["city"], city=TEXT, days={"type": "integer"}),
    _tool("forecast_sea", ["coast"], coast={"type": "string", "enum": ["north", "west"]}),
    _tool("save", ["body", "path"], body=TEXT, path=TEXT),
    _tool(
        "route",
        ["speed", "stops"],
        speed={"type": "number"},
        stops={"type": "array", "items": STOP},
    ),
    _tool("clock"),
)
SCHEMA = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
THOUGHT, SAID, JSON = "Two steps.\nFirst, look.", "Rain in Tromsø.\nTake a coat 🧥", '{"sum": 42}'
ONE = ("forecast", {"city": "São Paulo", "days": 3})
OTHER = ("forecast_sea", {"coast": "west"})
CODE = ("save", {"body": '  if a < b:\n    print("\\t", {1: [2]})\n', "path": "007"})
NESTED = ("route", {"speed": -1.5, "stops": [{"place": "Oslo", "rest": True}, {"place": "Å"}]})

_CONTROL = re.compile(
    r"<[|\uff5c][^<>\s']*[|\uff5c]>|\[/?[A-Z_]{4,}\]|<\|\w+>|<\w+\|>|\]<\]minimax\[>\[|\[e~\[|\]~!?b[][]"
    r"|<seed:[be]os>|<SPECIAL_\d+>|<\w+_of_\w+>|</s>|<sep>|</assistant>"
)
_END = re.compile(
    "im_end|eot|return|END_OF_TURN|end.of.(sen|text|turn|msg)|eos|<turn|e~|</s>|SPECIAL_12"
    "|role_end|sampling|<sep>|</assistant>|assistant_end"
)
_ASKED = "Go on."
_GEMMA_ADDED = '<|"|>', "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"  # as converted
_EMPTY_TEXT = "<|content_text|><|end_message|><|message_model|>"  # which Inkling does not write


@dataclass
class Case:
    name: str
    reply: str
    expected: Read
    fields: dict = field(default_factory=dict)  # of the request


def cases_for(name, source):
    """The family of a scripted model, and its replies. None for a template that cannot chat."""
    turns = _Turns(source)
    if not turns.render([], True):
        return None
    tools, required = {"tools": TOOLS}, {"tools": TOOLS, "tool_choice": "required"}
    wanted = [
        ("answer", SAID, "", [], {}),
        ("reasoning", SAID, THOUGHT, [], {}),
        ("answer beside tools", SAID, THOUGHT, [], tools),
        ("schema", JSON, THOUGHT, [], {"schema": json.dumps(SCHEMA)}),
        ("call", "", "", [ONE], tools),
        ("reasoning and call", "", THOUGHT, [OTHER], tools),
        ("text and call", SAID, "", [ONE], tools),
        ("two calls", "", "", [ONE, OTHER], tools),
        ("code", "", "", [CODE], tools),
        ("nested", "", "", [NESTED], tools),
        ("no arguments", "", "", [("clock", {})], tools),
        ("required", "", THOUGHT, [ONE], required),
    ]
    cases = [case for each in wanted if (case := turns.case(*each))]
    fenced = [case for case in cases if case.name == "schema"]
    cases += [
        replace(case, name="fenced", reply=case.reply.replace(JSON, f"```json\n{JSON}\n```"))
        for case in fenced
    ]
    cases += [case for sign, strays in _STRAYS.items() if re.search(sign, name) for case in strays]
    shown = source * ("format(" not in source) + "".join(case.reply for case in cases)
    controls = list(dict.fromkeys([turns.eos, *_CONTROL.findall(shown + turns.render([], True))]))
    controls += ["<|constrain|>"] * ("<|channel|>" in controls and "<|constrain|>" not in controls)
    plain = [tag for tag in ("<think>", "</think>", "<tool_call>", "</tool_call>") if tag in source]
    plain += [tag for tag in _GEMMA_ADDED if tag in controls]
    ended = [replace(case, reply=case.reply.partition(turns.eos)[0] + turns.eos) for case in cases]
    return {"control": controls, "plain": plain, "eos": turns.eos}, ended


class _Turns:
    def __init__(self, source):
        self._template, self.eos = ChatTemplate(source), "</s>"
        said = {"role": "assistant", "content": SAID, "reasoning_content": ""}
        after = (self.render([said], False) + self.render([said, _user("More")], True)).split(SAID)
        controls = _CONTROL.findall("".join(after[1:]))
        self.eos = next(
            filter(_END.search, controls), "<|flush|>" if "<|calls|>" in source else "</s>"
        )

    def render(self, messages, prompts, tools=()):
        variables = {"add_generation_prompt": prompts, "enable_thinking": True}
        variables |= {"bos_token": "", "eos_token": self.eos, "functions": "", "datetime": ""}
        variables |= {"tools": as_openai(tools)} if tools else {}
        try:
            return self._template.render([_user(_ASKED), *messages], variables).partition(_ASKED)[2]
        except TemplateRefusal:
            return ""

    def case(self, name, text, thought, calls, fields):
        prompt, turn = self.render([], True, fields.get("tools")), ""
        for reasoning, written in product((thought, THOUGHT, ""), (dict, json.dumps)):
            message = {"role": "assistant", "content": text, "reasoning_content": reasoning}
            message |= {"reasoning": reasoning, "thinking": reasoning} if reasoning else {}
            for number, (tool, arguments) in enumerate(calls):
                function = {"name": tool, "arguments": written(arguments)}
                call = {"id": f"abcdefgh{number}", "type": "function", "function": function}
                message["tool_calls"] = [*message.get("tool_calls", ()), call]
            found = self.render([message], False, fields.get("tools"))
            turn = found if found.startswith(prompt) and found else turn or found
            if turn.startswith(prompt) and turn:
                break
        reply = turn.removeprefix(prompt)
        if not turn.startswith(prompt) or (
            prompt.endswith("<think>\n") and "</think>" not in reply
        ):
            opened, closing = re.fullmatch(
                r"(.*?)(<think>\s*|Here are my .*)?", prompt, re.S
            ).groups()
            if not closing:
                return None
            closing = "</think>" if "think" in closing else "[BEGIN FINAL RESPONSE]"
            reply = (
                f"{THOUGHT}\n{closing}\n"
                + turn.removeprefix(prompt).removeprefix(opened).split(closing)[-1]
            )
        reply = reply.partition(self.eos)[0].replace(_EMPTY_TEXT, "")
        if (
            not turn
            or any(tool not in reply for tool, _ in calls)
            or (text not in reply and not calls)
        ):
            return None
        if calls and "analysis<|message|>" + SAID in reply:  # gpt-oss's template moves the text
            reply = reply.replace("analysis", "commentary")
        expected = Read(text * (text in reply), THOUGHT * (THOUGHT in reply), calls)
        return Case(name, reply, expected, fields)


def _user(text):
    return {"role": "user", "content": text}


def as_openai(tools):
    functions = (
        {"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools
    )
    return json.loads(json.dumps([{"type": "function", "function": each} for each in functions]))


def _stray(name, reply, text="", reasoning="", calls=(), **fields):
    fields |= {"tools": TOOLS} if calls else {}
    return Case(name, reply, Read(text, reasoning, list(calls)), fields)


_ARGUMENTS = json.dumps(ONE[1])
_ANALYSIS = f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant"
_INDENTED = json.dumps({"name": ONE[0], "arguments": ONE[1]}, indent=4)
_FINAL = "<|channel|>final<|message|>"
_XML = (
    "<function=forecast>\n<parameter=city>\nSão Paulo\n</parameter>\n"
    "<parameter=days>\n3\n</parameter>\n</function>\n</tool_call>"
)
_SWAPPED = (
    "<tool_call>\n<function=save>\n<parameter=path>\na\n</parameter>\n"
    "<parameter=body>\nb </parameter>\n\n</parameter>\n</function>\n</tool_call>"
)
_GEMMA = '<|tool_call>call:forecast{city:<|"|>São Paulo<|"|>,days:3}<tool_call|>'
_LFM = '<|tool_call_start|>[forecast(city="São Paulo", days=3)]<|tool_call_end|>'
_STRAYS = {
    "gpt-oss": [
        _stray(
            "typed final",
            f"{_ANALYSIS}<|channel|>final <|constrain|>json<|message|>{JSON}",
            JSON,
            THOUGHT,
        ),
        _stray(
            "typed final, schema",
            f"{_ANALYSIS}<|channel|>final <|constrain|>json<|message|>{JSON}",
            JSON,
            THOUGHT,
            schema=json.dumps(SCHEMA),
        ),
        _stray("bare type", f"<|channel|>final code<|message|>{SAID}", SAID),
        _stray(
            "commentary",
            f"{_ANALYSIS}<|channel|>commentary<|message|>{SAID}<|end|>"
            f"<|start|>assistant{_FINAL} Bye.",
            f"{SAID} Bye.",
            THOUGHT,
        ),
        _stray(
            "two channels",
            f"<|channel|>commentary to=assistant{_ANALYSIS}<|channel|>commentary{_FINAL}{SAID}",
            SAID,
            THOUGHT,
        ),
        _stray(
            "recipient last",
            f"{_ANALYSIS}<|channel|>commentary to=functions.forecast <|constrain|>json"
            f"<|message|>{_ARGUMENTS}<|call|>",
            "",
            THOUGHT,
            [ONE],
        ),
        _stray(
            "call in analysis",
            f" to=functions.forecast<|channel|>analysis<|message|>{_ARGUMENTS}<|call|>",
            calls=[ONE],
        ),
    ],
    "Qwen3.5|Nemotron-3": [
        _stray("unclosed reasoning", f"{THOUGHT}\n<tool_call>\n{_XML}", "", THOUGHT, [ONE]),
        _stray(
            "other order",
            f"</think>\n\n{_SWAPPED}",
            calls=[("save", {"path": "a", "body": "b </parameter>\n"})],
        ),
    ],
    "Qwen3-Coder": [_stray("no outer tag", f"{SAID}\n{_XML}", SAID, calls=[ONE])],
    "Qwen3-0.6B": [
        _stray(
            "tag in reasoning",
            f"<think>Use <tool_call> tags.</think>{SAID}",
            SAID,
            "Use <tool_call> tags.",
            tools=TOOLS,
        ),
        _stray(
            "indented",
            f"<tool_call>\n{_INDENTED}\n</tool_call>",
            calls=[ONE],
        ),
        _stray(
            "compact",
            f'<tool_call>{{"name":"forecast","arguments":{_ARGUMENTS}}}</tool_call>',
            calls=[ONE],
        ),
    ],
    "gemma-4": [
        _stray("thought", f"<|channel>thought\n{THOUGHT}<channel|>{SAID}", SAID, THOUGHT),
        _stray(
            "thought, schema",
            f"<|channel>thought\n{THOUGHT}<channel|>{JSON}",
            JSON,
            THOUGHT,
            schema=json.dumps(SCHEMA),
        ),
        _stray(
            "late thought",
            f"<|channel><|channel>thought<channel|>{SAID}<|channel>thought\n<channel|><channel|>",
            SAID,
        ),
        _stray("unclosed thought", f"<|channel>thought\n{THOUGHT}{_GEMMA}", "", THOUGHT, [ONE]),
        _stray("text first", SAID + _GEMMA, SAID, calls=[ONE]),
    ],
    "LFM2": [_stray("python", SAID + _LFM, SAID, calls=[ONE])],
    "Ministral": [
        _stray("thought", f"[THINK]{THOUGHT}[/THINK]{SAID}", SAID, THOUGHT),
        _stray(
            "unclosed",
            f"[THINK]{THOUGHT}[TOOL_CALLS]forecast[ARGS]{_ARGUMENTS}",
            "",
            THOUGHT,
            [ONE],
        ),
    ],
    "granite-3.3": [
        _stray("wrapped", f"<think>{THOUGHT}</think><response>{SAID}</response>", SAID, THOUGHT)
    ],
    "Kimi-K3": [
        _stray(
            "no closing",
            f"{THOUGHT}<|open|>response<|sep|>{SAID}<|close|>message<|sep|>",
            SAID,
            THOUGHT,
        )
    ],
    "command-r-plus": [
        _stray("answer", SAID, SAID),
        _stray(
            "call",
            f"Action:\n```json\n[\n"
            f'    {{"tool_name": "forecast", "parameters": {_ARGUMENTS}}}\n]```',
            calls=[ONE],
        ),
    ],
    "muse": [_stray("no recipient", f"<|message|>{SAID}", SAID)],
    "Inkling$": [
        _stray(
            "no name",
            f'<|content_invoke_tool_json|>{{"name":"forecast","args":{_ARGUMENTS}}}<|end_message|>',
            calls=[ONE],
        )
    ],
    "meta-llama": [
        _stray(
            "typed",
            f'{{"type": "function", "name": "forecast", "parameters": {_ARGUMENTS}}}',
            calls=[ONE],
        )
    ],
}
