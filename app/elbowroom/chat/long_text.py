"""How much text can be edited in the window, and what becomes of a paste that is longer."""

from collections.abc import Collection
from itertools import count

from elbowroom.chat.attachments import MAX_TEXT_BYTES, Attachment
from elbowroom.errors import UserError
from elbowroom.plain_text import normalised, storable
from elbowroom.sizes import format_size

# A text box lays a whole line out again at each key, in a time that grows faster than the line.
MOST_CHARACTERS = 200_000
LONGEST_LINE = 32_000
LONG_PASTE = 20_000
PASTED = "Pasted text"


def is_editable(text: str) -> bool:
    return len(text) <= MOST_CHARACTERS and max(map(len, text.split("\n"))) <= LONGEST_LINE


def check_can_attach(paste: str) -> None:
    if (size := len(paste.encode(errors="replace"))) > MAX_TEXT_BYTES:
        raise UserError(
            f"The pasted text is too large: {format_size(size)}.",
            f"The limit is {format_size(MAX_TEXT_BYTES)}. Paste a part of it.",
        )


def as_attachment(text: str, taken_names: Collection[str]) -> Attachment:
    names = (PASTED if number == 1 else f"{PASTED} {number}" for number in count(1))
    name = next(name for name in names if name not in taken_names)
    return Attachment(name, normalised(storable(text)))
