"""A stretch of the transcript's document that is changed with the smallest possible edit."""

from PySide6.QtGui import QTextBlockFormat, QTextCursor

from elbowroom.ui.chat.blocks import Block, Kind, Run, Runs, Style
from elbowroom.ui.chat.formats import Formats

_KEEP_ANCHOR = QTextCursor.MoveMode.KeepAnchor


class Section:
    """Each block is a paragraph break and then its text. Lengths are Qt's, in UTF-16 units."""

    def __init__(self, formats: Formats) -> None:
        self._formats = formats
        self.length = 0
        self._closed_length = 0
        self._last_closed: Kind | None = None
        self._open: list[Block] = []
        self._ends: list[int] = []

    @property
    def has_closed(self) -> bool:
        return self._last_closed is not None

    @property
    def last_kind(self) -> Kind | None:
        return self._open[-1].kind if self._open else self._last_closed

    def update(
        self, cursor: QTextCursor, start: int, closed: list[Block], rest: list[Block]
    ) -> None:
        """Replace the open blocks. Those in `closed` will not be looked at again."""
        old, new = self._open, closed + rest
        same = next(
            (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b),
            min(len(old), len(new)),
        )
        ends = self._ends[:same]
        if same < len(old) or same < len(new):
            both = same < len(old) and same < len(new)
            added = _added_runs(old[same], new[same]) if both else None
            kept = self._ends[same] if added is not None else [self._closed_length, *ends][-1]
            cursor.beginEditBlock()
            remove(cursor, start + kept, start + self.length)
            if added is not None:
                self._write_runs(cursor, added, bool(new[same].quote))
                cursor.block().setUserState(-1)
                ends.append(cursor.position() - start)
            for number in range(len(ends), len(new)):
                above = new[number - 1].kind if number else self._last_closed
                self._write(cursor, new[number], above)
                ends.append(cursor.position() - start)
            self.length = cursor.position() - start
            cursor.endEditBlock()
        if closed:
            self._closed_length, self._last_closed = ends[len(closed) - 1], closed[-1].kind
        self._open, self._ends = rest, ends[len(closed) :]

    def _write(self, cursor: QTextCursor, block: Block, above: Kind | None) -> None:
        formats = self._formats
        if not block.table:
            first = block.runs[0]._replace(target="") if block.runs else Run("")
            cursor.insertBlock(formats.block(block, above), formats.character(first))
            self._write_runs(cursor, block.runs, bool(block.quote))
            return
        # Qt needs a paragraph on either side of a table, and shows neither while it is empty.
        cursor.insertBlock(QTextBlockFormat(), formats.character(Run("")))
        rows, alignments = block.table
        gap = int(formats.block(block, above).topMargin())
        table = cursor.insertTable(
            len(rows), len(alignments), formats.table(block._replace(gap=gap))
        )
        blocks = [formats.cell_block(alignment) for alignment in alignments]
        for number, row in enumerate(rows):
            cell_format = formats.cell(is_heading=number == 0)
            for column, runs in enumerate(row):
                cell = table.cellAt(number, column)
                cell.setFormat(cell_format)
                cursor.setPosition(cell.firstPosition())
                cursor.setBlockFormat(blocks[column])
                self._write_runs(cursor, runs, bool(block.quote))
        cursor.setPosition(table.lastPosition() + 1)

    def _write_runs(self, cursor: QTextCursor, runs: Runs, quoted: bool) -> None:
        for run in runs:
            cursor.insertText(self._formats.text_of(run), self._formats.character(run, quoted))


def remove(cursor: QTextCursor, start: int, end: int) -> None:
    """Leaves the cursor at `start`."""
    cursor.setPosition(start)
    if end > start:
        # When the paragraph before is empty, Qt would give it the format of the last one removed.
        kept = cursor.blockFormat() if cursor.block().length() == 1 else None
        cursor.setPosition(end, _KEEP_ANCHOR)
        cursor.removeSelectedText()
        if kept is not None:
            cursor.setBlockFormat(kept)


def _added_runs(old: Block, new: Block) -> Runs | None:
    """What to append to `old` to get `new`, if that is all that it takes."""
    count = len(old.runs)
    if not 0 < count <= len(new.runs) or old._replace(runs=new.runs) != new:
        return None
    last, grown = old.runs[-1], new.runs[count - 1]
    if old.runs[:-1] != new.runs[: count - 1] or last[1:] != grown[1:]:
        return None
    if not grown.text.startswith(last.text) or (last != grown and last.style & Style.ICON):
        return None
    rest = (grown._replace(text=grown.text[len(last.text) :]),) if last != grown else ()
    return (*rest, *new.runs[count:])
