"""A stretch of the transcript's document that is changed with the smallest possible edit."""

from PySide6.QtGui import QTextBlockFormat, QTextCursor, QTextTable

from elbowroom.ui.chat.blocks import Block, Kind, Run, Runs, Style, Table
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
            grew = same < min(len(old), len(new)) and _is_start_of(old[same], new[same])
            kept = self._ends[same] if grew else [self._closed_length, *ends][-1]
            cursor.beginEditBlock()
            remove(cursor, start + kept, start + self.length)
            if grew:
                self._extend(cursor, old[same], new[same])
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
        self._fill(cursor, table, block.table, 0)

    def _extend(self, cursor: QTextCursor, old: Block, new: Block) -> None:
        if old.table and new.table:
            cursor.setPosition(cursor.position() - 1)
            table = cursor.currentTable()
            table.appendRows(len(new.table.rows) - len(old.table.rows))
            self._fill(cursor, table, new.table, len(old.table.rows))
            return
        last, *later = new.runs[len(old.runs) - 1 :]
        rest = last.text[len(old.runs[-1].text) :]
        self._write_runs(cursor, (last._replace(text=rest), *later)[not rest :], bool(new.quote))
        cursor.block().setUserState(-1)

    def _fill(self, cursor: QTextCursor, table: QTextTable, content: Table, first: int) -> None:
        blocks = [self._formats.cell_block(alignment) for alignment in content.alignments]
        for number, row in enumerate(content.rows[first:], first):
            cell_format = self._formats.cell(is_heading=number == 0)
            for column, runs in enumerate(row):
                cell = table.cellAt(number, column)
                cell.setFormat(cell_format)
                cursor.setPosition(cell.firstPosition())
                cursor.setBlockFormat(blocks[column])
                self._write_runs(cursor, runs, quoted=False)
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


def _is_start_of(old: Block, new: Block) -> bool:
    """Whether appending to `old` gives `new`."""
    if old._replace(runs=new.runs, table=new.table) != new:
        return False
    if old.table and new.table:
        return old.table == new.table._replace(rows=new.table.rows[: len(old.table.rows)])
    count = len(old.runs)
    if not 0 < count <= len(new.runs) or old.runs[:-1] != new.runs[: count - 1]:
        return False
    last, grown = old.runs[-1], new.runs[count - 1]
    if last.style & Style.ICON:
        return last == grown
    return last[1:] == grown[1:] and grown.text.startswith(last.text)
