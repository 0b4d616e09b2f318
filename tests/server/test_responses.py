"""The Responses API, through the official client, which checks every event against its types."""

import json
from itertools import groupby

import openai
import pydantic
import pytest

from tests.support.agents import (
    ANSWER,
    ASK_CUSTOM,
    ASK_NAMESPACED,
    ASKED,
    CALLS,
    CLOCK,
    PATCH,
    RESULT,
    WEATHER,
)
from tests.support.serving import newest_worker, said, serving

TOOLS = [{"type": "function", **function} for function in (WEATHER, CLOCK)]
PATCHER = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
CODEX = {
    "instructions": "Be brief.",
    "tools": [
        *TOOLS,
        {"type": "web_search", "external_web_access": False},
        {"type": "namespace", "name": "mcp__sky__", "description": "Sky", "tools": TOOLS},
        {"type": "custom", "name": "apply_patch", "description": "Edit", "format": PATCHER},
    ],
    "reasoning": {"effort": "low", "summary": "auto"},
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "thread",
}


def whole(served, given, **fields):
    return served.client.responses.create(model="", input=given, **fields)


def streamed(served, given, **fields):
    with served.client.responses.stream(model="", input=given, **fields) as stream:
        return stream.get_final_response()


def sent_back(response):
    return [item.model_dump(warnings=False) for item in response.output]


@pytest.mark.parametrize("ask", [whole, streamed])
def test_two_calls_and_then_the_answer(agent, ask):
    first = ask(agent, ASKED, tools=TOOLS)
    reasoning, message, *calls = first.output
    assert (reasoning.content[0].text, message.content[0].text) == ("Need both.", "Checking.")
    assert [json.loads(call.arguments) for call in calls] == CALLS
    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": RESULT} for c in calls
    ]
    second = ask(agent, [*said(ASKED), *sent_back(first), *results], tools=TOOLS)
    assert (second.output_text, second.status) == (ANSWER, "completed")
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens


def test_the_events_come_in_order_and_add_up(agent):
    events = list(whole(agent, ASKED, tools=TOOLS, parallel_tool_calls=False, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    texts = "output_item.added content_part.added {0}.delta {0}.done content_part.done"
    call = "output_item.added function_call_arguments.delta function_call_arguments.done"
    items = texts.format("reasoning_text"), texts.format("output_text"), call
    expected = f"created in_progress {' output_item.done '.join(items)} output_item.done completed"
    kinds = [kind.removeprefix("response.") for kind, _ in groupby(e.type for e in events)]
    assert kinds == expected.split()
    *_, called = output = events[-1].response.output
    assert [event.item for event in events if event.type.endswith("item.done")] == output
    deltas = (e.delta for e in events if e.type.endswith("delta") and e.item_id == called.id)
    assert "".join(deltas) == called.arguments


@pytest.mark.parametrize("ask", [whole, streamed])
def test_what_codex_sends(agent, ask):
    with agent.recorded() as records:
        (call,) = ask(agent, ASK_NAMESPACED, **CODEX).output
    assert (call.namespace, call.name) == ("mcp__sky__", "weather")
    ignored = {"prompt_cache_key", "reasoning.summary", "tools.web_search", "tools.format"}
    assert set(records[0].ignored) == ignored
    patched = ask(agent, ASK_CUSTOM, **CODEX)
    (call,) = patched.output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "apply_patch", PATCH)
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": RESULT}
    given = [*said("Go"), {"role": "developer", "content": "Now"}, *sent_back(patched), result]
    assert ask(agent, given, **CODEX).output_text == ANSWER


def test_a_named_tool_is_called(agent):
    choice = {"type": "function", "name": "clock"}
    response = whole(agent, ASKED, tools=TOOLS, tool_choice=choice, max_output_tokens=400)
    assert response.output[-1].name == response.tool_choice.name == "clock"


def test_a_reply_that_is_cut_short_is_incomplete(agent):
    *_, last = whole(agent, RESULT, max_output_tokens=2, stream=True)
    assert last.type == "response.incomplete" and last.response.output[-1].status == "incomplete"
    assert last.response.incomplete_details.reason == "max_output_tokens"


def test_only_a_call_that_is_cut_short_is_incomplete(agent):
    most = whole(agent, ASKED, tools=TOOLS).usage.output_tokens
    ends = [whole(agent, ASKED, tools=TOOLS, max_output_tokens=most - n) for n in range(1, 7)]
    found = {(end.output[-1].arguments.endswith("}"), end.output[-1].status) for end in ends}
    assert found == {(True, "completed"), (False, "incomplete")}


def test_counting_and_truncation(agent):
    counted = agent.client.responses.input_tokens.count(input=ASKED, tools=TOOLS)
    assert counted.input_tokens == whole(agent, ASKED, tools=TOOLS).usage.input_tokens
    long = [*said("a" * 5000), {"role": "assistant", "content": "b"}, *said(RESULT)]
    assert whole(agent, long, truncation="auto").output_text == ANSWER
    with pytest.raises(openai.BadRequestError, match="too long"):
        whole(agent, long)


class Age(pydantic.BaseModel):
    years: int = pydantic.Field(ge=90, le=93)


def test_structured_output(real):
    response = real.client.responses.parse(model="", input="Hi", text_format=Age, temperature=0)
    assert response.output_parsed.years >= 90


@pytest.mark.parametrize(
    ("given", "fields", "reason"),
    [
        ("a", {"previous_response_id": "resp_1"}, "Nothing is stored"),
        ([{"type": "item_reference", "id": "msg_1"}], {}, "Nothing is stored"),
        ("a", {"background": True}, "background"),
        ("a", {"tools": [{"type": "web_search"}]}, "server itself would run"),
        (said([{"type": "input_image", "image_url": "data:,"}]), {}, "images"),
    ],
)
def test_what_would_make_the_reply_wrong_is_refused(agent, given, fields, reason):
    with pytest.raises(openai.BadRequestError, match=reason):
        whole(agent, given, **fields)


def test_a_failure_ends_the_stream(runtime, tiny_model):
    with serving(runtime, tiny_model) as served:
        stream = whole(served, "a", stream=True)
        newest_worker().kill()
        *_, last = stream
    assert (last.type, last.response.error.code) == ("response.failed", "server_error")
