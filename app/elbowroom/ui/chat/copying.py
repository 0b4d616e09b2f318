"""Text out of the transcript, as it was written."""

from collections.abc import Iterator

from PySide6.QtGui import QTextBlock, QTextCursor

from elbowroom.ui.chat.blocks import Kind
from elbowroom.ui.chat.formats import JOINS, kind_of


def selected_text(cursor: QTextCursor) -> str:
    start, end = cursor.selectionStart(), cursor.selectionEnd()
    first = cursor.document().findBlock(start)
    blocks = list(blocks_between(first, end))
    parts = []
    for block in blocks:
        kind = kind_of(block)
        if kind and (kind < Kind.CODE_TITLE or len(blocks) == 1):
            units = block.text().encode("utf-16-le")
            low, high = (2 * max(position - block.position(), 0) for position in (start, end))
            parts += [_separator(block), units[low:high].decode("utf-16-le", "ignore")]
    return "".join(parts[1:])


def code_under(title: QTextBlock) -> str:
    parts = []
    block = title.next()
    while block.isValid() and kind_of(block) == Kind.CODE:
        parts += [_separator(block), block.text()]
        block = block.next()
    return "".join(parts[1:])


def blocks_between(block: QTextBlock, end: int) -> Iterator[QTextBlock]:
    while block.isValid() and block.position() <= end:
        yield block
        block = block.next()


def _separator(block: QTextBlock) -> str:
    if kind_of(block) == Kind.TABLE:
        table = QTextCursor(block).currentTable()
        return "\t" if table.cellAt(block.position()).column() else "\n"
    block_format = block.blockFormat()
    if block_format.boolProperty(JOINS):
        return ""
    return "\n\n" if block_format.topMargin() > 6 else "\n"
