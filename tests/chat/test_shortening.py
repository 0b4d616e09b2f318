from hypothesis import given
from hypothesis import strategies as st

from elbowroom.chat.attachments import Attachment, shortened, with_attachments

FILES = st.builds(
    lambda start, rest, times: Attachment("file", (start * times + rest * times).strip() or "a"),
    *[st.text("a é字`\n", max_size=8)] * 2,
    st.integers(1, 500),
)


def count(text):
    """Uneven, as a real tokenizer is."""
    return len(text.encode()) // 2


@given(st.lists(FILES, min_size=1, max_size=5), st.integers(400, 5000))
def test_the_parts_fit_are_beginnings_and_say_so(files, room):
    parts = shortened(files, room, count)
    assert sum(count(with_attachments("", [part])) for part in parts) <= room
    for file, part in zip(files, parts, strict=True):
        assert file.text.startswith(part.text)
        assert (part == file) != ("(first " in part.name)


def test_a_short_file_stays_whole_and_a_long_one_gets_the_rest():
    short, long = Attachment("short", "a" * 200), Attachment("long", "line\n" * 2000)
    part, same = shortened([long, short], 1000, count)
    assert (same, part.name, part.text[-4:]) == (short, "long (first 17%)", "line")
