"""Cut attachments down to their beginnings, when the user asks for what fits."""

from collections.abc import Callable, Sequence

from elbowroom.chat.attachments import Attachment, with_attachments

_SAFETY = 0.98


def shortened(
    attachments: Sequence[Attachment], room: int, count: Callable[[str], int]
) -> list[Attachment]:
    """Short files stay whole, and long ones share the rest of `room`, which is in tokens."""

    def cost(attachment: Attachment) -> int:
        return count(with_attachments("", [attachment]))

    costs = [cost(attachment) for attachment in attachments]
    kept = list(attachments)
    for place, index in enumerate(sorted(range(len(kept)), key=costs.__getitem__)):
        share, tokens = room // (len(kept) - place), costs[index]
        length = len(kept[index].text)
        while tokens > share and length > 1:
            length = max(1, int(length * share / tokens * _SAFETY))
            kept[index] = _start_of(attachments[index], length)
            tokens = cost(kept[index])
        room -= tokens
    return kept


def _start_of(attachment: Attachment, length: int) -> Attachment:
    """Its name says that it is a part, to the user and to the model."""
    text = attachment.text[:length]
    line_end = text.rfind("\n")
    if line_end > 0.9 * length:
        text = text[:line_end]
    percent = 100 * len(text) // len(attachment.text)
    part = f"first {percent}%" if percent else f"first {len(text):,} characters"
    return Attachment(f"{attachment.name} ({part})", text, attachment.encoding)
