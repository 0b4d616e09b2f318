"""A stretch of the transcript's document that is changed with the smallest possible edit."""

from typing import NamedTuple

from PySide6.QtGui import QTextBlockFormat, QTextCursor, QTextTable

from elbowroom.ui.chat.markdown.blocks import Block, BlockKind, Run, Runs, Style, Table
from elbowroom.ui.chat.transcript.formats import Formats

_KEEP_ANCHOR = QTextCursor.MoveMode.KeepAnchor
_FORMULAS_AT_ONCE = 8


class _Undrawn(NamedTuple):
    """A formula that is shown as its source while it is typeset."""

    offset: int
    length: int
    run: Run
    quoted: bool


class Section:
    """Each block is a paragraph break and then its text. Lengths are Qt's, in UTF-16 units."""

    def __init__(self, formats: Formats) -> None:
        self._formats = formats
        self.above: BlockKind | None = None  # how the section before it ends
        self.length = 0
        self._closed_length = 0
        self._last_closed: BlockKind | None = None
        self._open: list[Block] = []
        self._ends: list[int] = []
        self._start = 0  # in the document, during an update
        self._undrawn: list[_Undrawn] = []

    @property
    def has_closed(self) -> bool:
        return self._last_closed is not None

    @property
    def last_kind(self) -> BlockKind | None:
        return self._open[-1].kind if self._open else self._last_closed

    @property
    def has_drawings(self) -> bool:
        """Whether `show_drawings` has work to do."""
        return not all(self._formats.awaits_drawing(formula.run) for formula in self._undrawn)

    def show_drawings(self, cursor: QTextCursor, start: int) -> None:
        """Put a few formulas in the place of their source."""
        ready = [n for n, f in enumerate(self._undrawn) if not self._formats.awaits_drawing(f.run)]
        cursor.beginEditBlock()
        for number in reversed(ready[-_FORMULAS_AT_ONCE:]):
            offset, length, run, quoted = self._undrawn.pop(number)
            cursor.setPosition(start + offset)
            cursor.setPosition(start + offset + length, _KEEP_ANCHOR)
            cursor.insertText(*self._formats.shown(run, quoted))
            change = cursor.position() - start - offset - length
            self.length += change
            self._closed_length += change * (offset < self._closed_length)
            self._ends = [end + change * (offset < end) for end in self._ends]
            later = self._undrawn[number:]
            self._undrawn[number:] = (f._replace(offset=f.offset + change) for f in later)
        cursor.endEditBlock()

    def update(
        self, cursor: QTextCursor, start: int, closed: list[Block], rest: list[Block]
    ) -> None:
        """Replace the open blocks. Those in `closed` will not be looked at again."""
        old, new, self._start = self._open, closed + rest, start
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
            self._forget_from(start + kept)
            if grew:
                self._extend(cursor, old[same], new[same])
                ends.append(cursor.position() - start)
            for number in range(len(ends), len(new)):
                above = new[number - 1].kind if number else self._last_closed or self.above
                self._write(cursor, new[number], above)
                ends.append(cursor.position() - start)
            self.length = cursor.position() - start
            cursor.endEditBlock()
        if closed:
            self._closed_length, self._last_closed = ends[len(closed) - 1], closed[-1].kind
        self._open, self._ends = rest, ends[len(closed) :]

    def _write(self, cursor: QTextCursor, block: Block, above: BlockKind | None) -> None:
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
            kept = len(old.table.rows)
            if added := len(new.table.rows) - kept:
                table.appendRows(added)
            if old.table.rows[-1] != new.table.rows[kept - 1]:
                kept -= 1
                self._forget_from(table.cellAt(kept, 0).firstPosition())
            self._fill(cursor, table, new.table, kept)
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
                remove(cursor, cell.firstPosition(), cell.lastPosition())
                cursor.setBlockFormat(blocks[column])
                self._write_runs(cursor, runs, quoted=False)
        cursor.setPosition(table.lastPosition() + 1)

    def _write_runs(self, cursor: QTextCursor, runs: Runs, quoted: bool) -> None:
        for run in runs:
            position = cursor.position()
            cursor.insertText(*self._formats.shown(run, quoted))
            if self._formats.awaits_drawing(run):
                length = cursor.position() - position
                self._undrawn.append(_Undrawn(position - self._start, length, run, quoted))

    def _forget_from(self, position: int) -> None:
        while self._undrawn and self._start + self._undrawn[-1].offset >= position:
            self._undrawn.pop()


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
    """Whether appending to `old` gives `new`. A table's last row may be written again."""
    if old._replace(runs=new.runs, table=new.table) != new:
        return False
    if old.table and new.table:
        (rows, alignments), count = new.table, len(old.table.rows)
        is_alike = alignments == old.table.alignments and len(rows) >= count
        return is_alike and rows[: count - 1] == old.table.rows[:-1]
    count = len(old.runs)
    if not 0 < count <= len(new.runs) or old.runs[:-1] != new.runs[: count - 1]:
        return False
    last, grown = old.runs[-1], new.runs[count - 1]
    if last.style & (Style.ICON | Style.FORMULA):
        return last == grown
    return last[1:] == grown[1:] and grown.text.startswith(last.text)
