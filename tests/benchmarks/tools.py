"""Tool calls with a real model, such as granite-4.0-350m.

./run bench tools MODEL.gguf speed     about a minute, on a quiet machine
./run bench tools MODEL.gguf valid     200 forced calls at temperature 1
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from jsonschema import Draft202012Validator, FormatChecker

from elbowroom.chat.events import Generated
from elbowroom.chat.messages import Message, Tool, ToolCall, ToolResult
from elbowroom.chat.request import GenerationRequest
from elbowroom.progress import Progress
from elbowroom.runtime import Runtime
from elbowroom.settings import ChatSettings
from tests.support.asking import submit

FORCED, RUNS, REPLY_TOKENS = 200, 5, 48
TEXT = {"type": "string"}
STORY = Message.of("user", "Use no tool. Write a long story about a lighthouse.")


def tool(name, description, /, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)[:2]}
    return Tool(name, description, schema)


GUEST = tool("", "", name=TEXT, age={"type": "integer", "minimum": 0, "maximum": 120}).parameters
VARIED = (
    tool("forecast", "The weather", city=TEXT, unit={"enum": ["celsius", "fahrenheit"]}),
    tool(
        "book",
        "Books a table",
        day={"type": "string", "format": "date"},
        guests={"type": "array", "items": GUEST, "minItems": 1, "maxItems": 2},
        outside={"type": "boolean"},
    ),
    tool(
        "pay",
        "Sends money",
        amount={"type": "number", "exclusiveMinimum": 0},
        currency={"type": "string", "pattern": "^[A-Z]{3}$"},
        note={"type": ["string", "null"], "maxLength": 20},
    ),
    tool("clock", "The time now"),
)
QUESTIONS = "Is it warm in Rome?", "A table for Ann, 31, on 2 May.", "Send Bo ten euros.", "Hello!"
THIRTY = tuple(
    tool(f"{verb}_{thing}", f"{verb.title()}s a {thing}", id=TEXT)
    for thing in ("file", "note", "event", "contact", "order", "ticket")
    for verb in ("read", "create", "delete", "share", "lock")
)


def valid(runtime, model):
    good = 0
    for number in range(FORCED):
        asked = Message.of("user", QUESTIONS[number % len(QUESTIONS)])
        settings = ChatSettings(temperature=1, top_k=0, top_p=1, min_p=0, max_tokens=1000)
        choice = VARIED[number // 8 % len(VARIED)] if number % 8 >= 4 else "required"
        request = GenerationRequest((asked,), settings, tools=VARIED, tool_choice=choice)
        answer = submit(runtime, model, request)
        if answer.done.finish == "tool_calls" and all(map(is_valid, answer.parts)):
            good += 1
        else:
            print(answer.done.finish, answer.parts)
    print(f"Valid forced calls: {good} of {FORCED} (target: all)")
    return good == FORCED


def is_valid(call):
    schema = next(each.parameters for each in VARIED if each.name == call.name)
    return Draft202012Validator(schema, format_checker=FormatChecker()).is_valid(
        json.loads(call.text)
    )


def speed(runtime, model):
    settings = ChatSettings(temperature=0, max_tokens=REPLY_TOKENS)
    bare = GenerationRequest((STORY, Message.of("assistant", "Once upon a time")), settings)
    declared = replace(bare, tools=THIRTY)

    def rate(request):
        return median(submit(runtime, model, request).done.tokens_per_s for _ in range(RUNS))

    # Attention costs more after a longer prompt, with or without tools.
    added = runtime.planner.count_prompt(model, declared) - runtime.planner.count_prompt(
        model, bare
    )
    padded = replace(bare, settings=replace(settings, system=" sea" * added))
    short, as_long, with_tools = map(rate, (bare, padded, declared))
    print(f"30 tools add {added:,} tokens, and generation runs at {with_tools:.1f} tokens/s:")
    print(f"  {with_tools / short:.1%} of the rate with none (target: 95%)")
    print(f"  {with_tools / as_long:.1%} of the rate with none after a prompt as long")
    extra_s = median(round_overheads(runtime, model, declared))
    print(
        f"A later round's first token: {extra_s * 1000:.0f} ms beyond its new tokens (target: 50)"
    )
    return with_tools / short >= 0.95 and extra_s <= 0.05


def round_overheads(runtime, model, request):
    """The time for the new tokens runs from the first report of prefill to the first token."""
    asked, parts = Message.of("user", "Read the note with id 7."), ()
    request = replace(request, messages=(asked,))
    for number in range(RUNS + 1):
        answer = submit(runtime, model, replace(request, tool_choice=THIRTY[5]))
        (call,) = (part for part in answer.parts if isinstance(part, ToolCall))
        parts += call, ToolResult(call.id, call.name, f"Note {number}: the lamp needs oil.")
        request = replace(request, messages=(asked, Message("assistant", parts)))
        times = []
        once = replace(request, settings=replace(request.settings, max_tokens=1))
        started = time.perf_counter()
        done = submit(
            runtime, model, once, lambda event, t=times: t.append((event, time.perf_counter()))
        ).done
        prefill = next(at for event, at in times if isinstance(event, Progress))
        first = next(at for event, at in times if isinstance(event, Generated))
        new = done.prompt_tokens - done.cached_tokens
        print(f"  {new} new tokens of {done.prompt_tokens:,}: {(first - started) * 1000:.0f} ms")
        yield prefill - started


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[2] not in ("speed", "valid"):
        sys.exit(__doc__)
    with Runtime() as opened:
        sys.exit(not {"speed": speed, "valid": valid}[sys.argv[2]](opened, Path(sys.argv[1])))
