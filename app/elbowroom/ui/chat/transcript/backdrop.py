"""The shapes behind the text, which Qt's documents cannot draw: rounded cards, bars and rules."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QTextBlock, QTextBlockFormat

from elbowroom.ui.chat.markdown.blocks import CARD_KINDS, CODE_KINDS, BlockKind
from elbowroom.ui.chat.transcript.formats import (
    BUBBLE_INSET,
    END_PADDING,
    INDENT,
    KIND,
    LANGUAGE,
    QUOTE,
    SIDE_PADDING,
)
from elbowroom.ui.style.colours import Colours


class _Seen(NamedTuple):
    block: QTextBlock
    format: QTextBlockFormat
    kind: int
    rect: QRectF


def paint_backdrop(
    painter: QPainter, first: QTextBlock, bottom: float, page: QRectF, colours: Colours
) -> None:
    """From `first` down to `bottom`, in the document's coordinates. `page` gives the two sides."""
    seen = list(_blocks(first, bottom))
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    for card in _cards(seen):
        top, last = card[0], card[-1]
        rect = QRectF(
            page.left(), top.rect.top(), page.width(), last.rect.bottom() - top.rect.top()
        )
        rect.adjust(top.format.indent() * INDENT, -END_PADDING, 0, END_PADDING)
        if top.kind == BlockKind.BUBBLE:
            rect.setLeft(page.left() + BUBBLE_INSET)
        elif top.kind == BlockKind.SHORT_BUBBLE:
            width = top.block.layout().lineAt(0).naturalTextWidth()
            rect.setLeft(page.right() - width - 2 * SIDE_PADDING)
        is_code = top.kind in CODE_KINDS
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(colours.sunken if is_code else colours.accent_soft))
        painter.drawRoundedRect(rect, *(8, 8) if is_code else (14, 14))
        if top.kind == BlockKind.CODE_TITLE:
            title = QRectF(rect.left() + SIDE_PADDING, top.rect.top(), 240, top.rect.height())
            painter.setPen(QColor(colours.muted))
            painter.drawText(
                title, Qt.AlignmentFlag.AlignVCenter, top.format.stringProperty(LANGUAGE)
            )
    _paint_lines(painter, seen, page, QColor(colours.border))


def _paint_lines(painter: QPainter, seen: list[_Seen], page: QRectF, colour: QColor) -> None:
    for level, group in groupby(seen, lambda item: item.format.intProperty(QUOTE)):
        if level:
            quoted = list(group)
            inset = (level - 1) * INDENT + 5
            mirrored = quoted[0].block.textDirection() == Qt.LayoutDirection.RightToLeft
            x = page.right() - inset - 3 if mirrored else page.left() + inset
            top = quoted[0].rect.top()
            painter.fillRect(QRectF(x, top, 3, quoted[-1].rect.bottom() - top), colour)
    for item in seen:
        if item.kind in (BlockKind.RULE, BlockKind.MARK):
            y = round(item.rect.center().y())
            words = item.block.layout().lineAt(0).naturalTextWidth()
            side = (page.width() - words) / 2 - (12 if words else 0)
            for x in (page.left(), page.right() - side):
                painter.fillRect(QRectF(x, y, max(side, 0), 1), colour)


def _blocks(first: QTextBlock, bottom: float) -> Iterator[_Seen]:
    """With one more at each end, which puts the corners of a longer card out of sight."""
    layout = first.document().documentLayout()
    block = first.previous() if first.previous().isValid() else first
    while block.isValid():
        block_format = block.blockFormat()
        seen = _Seen(
            block, block_format, block_format.intProperty(KIND), layout.blockBoundingRect(block)
        )
        yield seen
        if seen.rect.top() > bottom and seen.kind != BlockKind.TABLE:
            return
        block = block.next()


def _cards(seen: list[_Seen]) -> list[list[_Seen]]:
    cards: list[list[_Seen]] = []
    above = 0
    for item in seen:
        more_code = item.kind == BlockKind.CODE and above in CODE_KINDS
        if more_code or item.kind == above == BlockKind.BUBBLE:
            cards[-1].append(item)
        elif item.kind in CARD_KINDS:
            cards.append([item])
        above = item.kind
    return cards
