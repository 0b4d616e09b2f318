import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.chat.formats.markers import ControlCodes
from elbowroom.chat.formats.model_format import ModelFormat, ReplyStart
from elbowroom.chat.formats.probes import Prober
from elbowroom.chat.formats.reply_format import KNOWN_REASONING, Reasoning
from elbowroom.chat.messages import Message
from tests.support.replies import Read, RuledOut, request_for

FRESH = ReplyStart()
SILENT = Prober("", lambda *_: "", ControlCodes(()))  # a template that shows nothing of its format
UNKNOWN = ModelFormat(SILENT, SILENT, frozenset())


def streamed(text, stop=(), opening=FRESH, cuts=None):
    data, reply = text.encode(), UNKNOWN.expect(opening).parser(stop)
    edges = sorted({0, len(data), *(range(len(data)) if cuts is None else cuts)})
    answer = reasoning = ""
    for start, end in zip(edges, [*edges[1:], None], strict=True):
        reply.feed(data[start:end]) if end is not None else reply.end()
        taken = Message("assistant", reply.take())
        more, thought = taken.text, taken.reasoning
        answer, reasoning = answer + more, reasoning + thought
    return answer, reasoning


@pytest.mark.parametrize("markers", [Reasoning(*pair, "") for pair in KNOWN_REASONING])
def test_reasoning_is_kept_apart(markers):
    text = f"\n{markers.opening}\nHm é.{markers.closing}\n\nYes 🦊"
    assert streamed(text) == ("Yes 🦊", "Hm é.")
    assert streamed(f"Hm.{markers.closing}Yes", opening=ReplyStart(markers)) == ("Yes", "Hm.")


def test_a_marker_later_in_a_reply_is_text():
    assert streamed("Use <think> tags</think>") == ("Use <think> tags</think>", "")
    assert streamed("<thin") == ("<thin", "")


def test_a_continued_reply_keeps_its_first_space():
    assert streamed(" and on", opening=ReplyStart(continues=True)) == (" and on", "")


def test_blank_lines_before_an_answer_are_no_stop_and_indentation_stays():
    assert streamed("<think>Hm</think>\n\nParis\n\nMore", stop=("\n\n",)) == ("Paris", "Hm")
    assert streamed("\n    return x") == ("    return x", "")
    assert streamed(" Yes") == ("Yes", "")


def test_stop_strings_apply_to_the_answer_only():
    assert streamed("<think>END</think>a EN END b", stop=("END",)) == ("a EN ", "END")


pieces = st.lists(
    st.sampled_from(["a", "b", "é", "🦊", " ", "<think>", "</think>", "<"]), max_size=12
)


@settings(max_examples=500)
@given(
    pieces.map("".join),
    st.lists(st.text("abé🦊", min_size=1, max_size=3), max_size=3),
    st.lists(st.integers(0, 40)),
)
def test_where_tokens_fall_changes_nothing(text, stop, cuts):
    answer, reasoning = streamed(text, stop, cuts=[c for c in cuts if c < len(text.encode())])
    assert (answer, reasoning) == streamed(text, stop, cuts=[])
    assert not any(string in answer for string in stop)
    assert "\ufffd" not in answer + reasoning


ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"


@pytest.mark.parametrize("schema", [None, '{"type": "array"}'])
@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>final",
        "<|channel|>final <|constrain|>json",
        "<|channel|>final<|constrain|>JSON",
        "<|channel|>final json",
        "<|channel|>commentary to=assistant<|channel|>final",
    ],
)
def test_gpt_oss_answers_under_any_header(reader_for, header, schema):
    reply = f'{ANALYSIS}{header}<|message|>["a"]<|return|>'
    assert reader_for("harmony").read(reply, request_for(schema=schema)) == Read('["a"]', "Hm.")


def test_gpt_oss_shows_its_commentary_and_not_its_messages_to_unknown_tools(reader_for):
    reader = reader_for("harmony")
    said = f"{ANALYSIS}<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
    aside = "<|channel|>commentary to=python <|constrain|>code<|message|> 1 + 1<|call|>"
    assert reader.read(said + aside, request_for()) == Read("Wait.", "Hm. 1 + 1")


@pytest.mark.parametrize("schema", [None, '{"const": 1}'])
def test_markers_that_only_the_template_knows(reader_for, schema):
    reply = "<|muse|>Hm.<|over|><|from|>assistant<|say|>1"
    reply += "<|im_end|>" if schema else "<|over|><|im_end|>"
    assert reader_for("blocks").read(reply, request_for(schema=schema)) == Read("1", "Hm.")


@pytest.mark.parametrize(("name", "opening"), [("tags", ""), ("json", "<think>")])
def test_reasoning_is_free_and_the_answer_after_it_is_not(reader_for, name, opening):
    reader, request = reader_for(name), request_for(schema='{"const": 1}')
    inside = f"{opening}any words</think"
    assert reader.read(f"{inside}>\n\n1<|im_end|>", request) == Read("1", "any words")
    refused = [f"{inside}<|im_end|>", [*reader.bytewise(inside), reader.token(">x")]]
    for reply in (*refused, f"{inside}>\n\n2", f"{inside}>\n\n\n1"):
        with pytest.raises(RuledOut):
            reader.read(reply, request)


def test_reasoning_may_be_left_out_and_needs_a_template_that_has_it(reader_for):
    request = request_for(schema='{"const": 1}')
    assert reader_for("json").read("1<|im_end|>", request) == Read("1")
    with pytest.raises(RuledOut):
        reader_for("no tools").read("<", request)


@pytest.mark.parametrize(
    ("name", "start"),
    [("tags", "Hm.</think>```json\n"), ("blocks", "<|muse|>Hm.<|say|>")],
)
def test_an_answer_under_a_schema_may_have_a_fence_or_cut_reasoning_short(reader_for, name, start):
    assert reader_for(name).read(f"{start}1\n<|im_end|>", request_for(schema="{}")).text == "1"
    read = reader_for(name).read(f"{start}[1]\n```<|im_end|>", request_for(schema='{"const": [1]}'))
    assert read == Read("[1]", "Hm.")


@pytest.mark.parametrize(("across", "rest"), [("></think>", "\n1"), ("></think>1", "")])
def test_one_token_may_run_through_empty_reasoning(reader_for, across, rest):
    reader = reader_for("json")
    tokens = [
        *reader.bytewise("<think"),
        reader.token(across),
        *reader.bytewise(f"{rest}<|im_end|>"),
    ]
    assert reader.read(tokens, request_for(schema='{"const": 1}')) == Read("1")
