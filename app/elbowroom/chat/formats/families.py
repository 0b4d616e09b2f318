"""What the replies of some model families do, beyond what their templates show."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date

from elbowroom.chat.formats.call_format import (
    NAME,
    NAME_CHARACTER,
    CallFormat,
    Literals,
    Opening,
    Tags,
)
from elbowroom.chat.formats.markers import SPACE, exactly, loosely
from elbowroom.chat.formats.probes import Entry, Prober
from elbowroom.chat.formats.reply_format import ReplyFormat

# These begin a call without closing their reasoning. Others draft calls there.
_INTERRUPTING = (
    "<function=",
    "<|tool_call>",
    "<|tool_calls_section_begin|>",
    "[TOOL_CALLS]",
    "Bailing V3",
)


class _Harmony:
    """gpt-oss's headers. The recipient and a content type may each come on either side."""

    def __init__(self, prober: Prober) -> None:
        channel, constrain, self.message = (
            exactly(prober.controls.encode(f"<|{word}|>"))
            for word in ("channel", "constrain", "message")
        )
        self.channel = f"{channel} ?"
        self.stray = f"({self.channel}commentary( to=assistant)? ?)?"
        self.end = f"(( +| *{constrain} ?)[0-9A-Za-z_-]{{1,24}})? ?{self.message}"
        self.any_channel = f"{self.channel}(commentary|analysis)"
        self.to = f"{self.stray}({self.any_channel} ?)?to="

    def header(self, channel: str) -> str:
        return f"{self.stray}{self.channel}{channel}{self.end}"

    def call(self, recipient: str) -> str:
        return f"{self.to}{recipient}( ?{self.any_channel})?{self.end}"


def _is_harmony(source: str) -> bool:
    return "<|channel|>final" in source


def with_reply_habits(form: ReplyFormat, prober: Prober) -> ReplyFormat:
    source, encode = prober.source, prober.controls.encode
    if _is_harmony(source):
        harmony, closing = _Harmony(prober), encode("<|end|>")
        # A message to a tool that nobody declared is kept as reasoning.
        aside = harmony.call(f"{NAME_CHARACTER}{{1,128}}")
        answers = harmony.header("final"), harmony.header("[a-z]{1,24}( to=assistant)?")
        return replace(
            form,
            reasoning=replace(form.reasoning, closing=closing),
            header=encode("<|start|>assistant"),
            answer_closings=(closing,),
            reasoning_forms=(harmony.header("analysis"), aside),
            answer_forms=answers,
        )
    if form.reasoning.opening.startswith("to=self"):  # Muse
        message = exactly(encode("<|message|>"))
        return replace(
            form,
            answer_closings=(form.reasoning.closing,),
            answer_forms=(f"(to=user)?{message}", f"to={NAME_CHARACTER}{{1,128}}{message}"),
        )
    if "<response></response>" in source:  # Granite 3 asks for these in its system prompt
        forms = (loosely(encode("<response>")),)
        return replace(form, answer_closings=(encode("</response>"),), answer_forms=forms)
    return replace(form, reasons_anywhere="<|channel>thought" in source)  # Gemma 4


def with_call_habits(form: CallFormat, prober: Prober) -> CallFormat:
    source, encode = prober.source, prober.controls.encode
    form = replace(form, interrupts_reasoning=any(sign in source for sign in _INTERRUPTING))
    first, notation = form.openings[0], form.arguments
    if _is_harmony(source) and notation == Literals():
        harmony = _Harmony(prober)
        whole = harmony.call(rf"functions\.{NAME}")
        again = loosely(encode("<|end|><|start|>assistant")) + SPACE + whole
        opening = Opening(whole, rf"{harmony.to}functions\.", may_follow_text=False)
        return replace(form, openings=(opening,), separators=(again,) * bool(form.separators))
    if encode("<tool_call>\n<function=") in form.example:  # Qwen3-Coder may skip the outer tag
        bare = loosely(f"<function={NAME}>")
        return replace(form, openings=(first, Opening(bare, bare)))
    if form.example.startswith('{"name"'):  # Llama 3 copies the shape of its tools
        typed = loosely('{"type": "function",') + first.whole.removeprefix(r"\{")
        return replace(form, openings=(first, Opening(typed, typed)))
    if isinstance(notation, Tags) and "<![CDATA[" in source:
        return replace(form, arguments=replace(notation, wrapper=("<![CDATA[", "]]>")))
    return form


def extra_variables(source: str, tools: Sequence[Entry]) -> dict[str, object]:
    if "functools[" not in source:
        return {}
    # FireFunction has names of its own for these, and fails without them.
    return {
        "functions": json.dumps(tools, ensure_ascii=False),
        "datetime": f"{date.today():%b %d %Y}",
    }


def with_required_fields(source: str, messages: list[Entry]) -> list[Entry]:
    if "missing a thinking field" not in source:  # K2 Horizon
        return messages
    return [{"reasoning_content": ""} | each for each in messages]


def call_writer(source: str) -> Callable[[Sequence[Entry]], str] | None:
    """For families that have a call format, though their templates never write a call."""
    if "List of tools: " in source:
        return _lfm2_calls
    if "<|tool_call|>" in source:  # Granite 3
        return lambda calls: "<|tool_call|>" + json.dumps(calls, ensure_ascii=False)
    return None


def _lfm2_calls(calls: Sequence[Entry]) -> str:
    def written(call: Entry) -> str:
        values = call["arguments"].items()
        pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values)
        return f"{call['name']}({', '.join(pairs)})"

    return f"<|tool_call_start|>[{', '.join(map(written, calls))}]<|tool_call_end|>"
