import pytest
from elbowroom.chat.reasoning import MARKERS
from elbowroom.chat.reply_text import Opening, ReplyText
from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.chat.messages import Message

FRESH = Opening()


def streamed(text, stop=(), opening=FRESH, cuts=None):
    data, reply = text.encode(), ReplyText(stop, opening)
    edges = sorted({0, len(data), *(range(len(data)) if cuts is None else cuts)})
    answer = reasoning = ""
    for start, end in zip(edges, [*edges[1:], None], strict=True):
        reply.feed(data[start:end]) if end is not None else reply.end()
        taken = Message("assistant", reply.take())
        more, thought = taken.text, taken.reasoning
        answer, reasoning = answer + more, reasoning + thought
    return answer, reasoning


@pytest.mark.parametrize("markers", MARKERS)
def test_reasoning_is_kept_apart(markers):
    text = f"\n{markers.opening}\nHm é.{markers.closing}\n\nYes 🦊"
    assert streamed(text) == ("Yes 🦊", "Hm é.")
    assert streamed(f"Hm.{markers.closing}Yes", opening=Opening(markers)) == ("Yes", "Hm.")


def test_a_marker_later_in_a_reply_is_text():
    assert streamed("Use <think> tags</think>") == ("Use <think> tags</think>", "")
    assert streamed("<thin") == ("<thin", "")


def test_a_continued_reply_keeps_its_first_space():
    assert streamed(" and on", opening=Opening(continues=True)) == (" and on", "")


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
