"""Text out of the transcript, as it was written."""

from collections.abc import Iterator

from PySide6.QtGui import QTextBlock, QTextCursor

from elbowroom.ui.chat.markdown.blocks import LINE_BREAK, BlockKind
from elbowroom.ui.chat.transcript.formats import JOINS, kind_of
from elbowroom.ui.chat.transcript.formulas import SOURCE


def selected_text(cursor: QTextCursor) -> str:
    start, end = cursor.selectionStart(), cursor.selectionEnd()
    first = cursor.document().findBlock(start)
    blocks = list(blocks_between(first, end))
    parts = []
    for block in blocks:
        kind = kind_of(block)
        if kind and (kind < BlockKind.CODE_TITLE or len(blocks) == 1):
            parts += [_separator(block), "".join(_pieces(block, start, end))]
    return "".join(parts[1:])


def code_under(title: QTextBlock) -> str:
    parts = []
    block = title.next()
    while block.isValid() and kind_of(block) == BlockKind.CODE:
        parts += [_separator(block), block.text()]
        block = block.next()
    return "".join(parts[1:])


def blocks_between(block: QTextBlock, end: int) -> Iterator[QTextBlock]:
    while block.isValid() and block.position() <= end:
        yield block
        block = block.next()


def _pieces(block: QTextBlock, start: int, end: int) -> Iterator[str]:
    units = block.text().encode("utf-16-le")
    for part in block.textFormats():
        low = max(part.start, start - block.position())
        high = max(low, min(part.start + part.length, end - block.position()))
        if source := part.format.stringProperty(SOURCE):
            yield source * (high - low)
        else:
            yield units[2 * low : 2 * high].decode("utf-16-le", "ignore").replace(LINE_BREAK, "\n")


def _separator(block: QTextBlock) -> str:
    if kind_of(block) == BlockKind.TABLE:
        table = QTextCursor(block).currentTable()
        return "\t" if table.cellAt(block.position()).column() else "\n"
    block_format = block.blockFormat()
    if block_format.boolProperty(JOINS):
        return ""
    return "\n\n" if block_format.topMargin() > 6 else "\n"
