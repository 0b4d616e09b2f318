"""One message in the transcript."""

from dataclasses import replace

from PySide6.QtGui import QTextCursor

from elbowroom.chat.history import StoredMessage
from elbowroom.ui.chat.markdown.blocks import Block, BlockKind, Style
from elbowroom.ui.chat.markdown.stream import BlockStream, MarkdownStream, PlainStream
from elbowroom.ui.chat.transcript import captions
from elbowroom.ui.chat.transcript.formats import END_PADDING, Formats
from elbowroom.ui.chat.transcript.section import Section, remove


class MessageView:
    """Change it freely, then call `write` for as long as it is `behind`."""

    def __init__(self, formats: Formats, message: StoredMessage, fits_on_a_line: bool) -> None:
        self.id = message.id
        self._formats = formats
        self._message = replace(message, text="", reasoning="")
        self._texts: list[str] = []
        self._thoughts: list[str] = []
        self.versions = [message.id]
        self._is_first_seen = False
        self._awaited = ""
        self._captions_stale = True
        self._head, self._reasoning, self._body, self._foot = (Section(formats) for _ in range(4))
        self._thought_stream: BlockStream | None = None
        self._fold_changed = False
        self._bubble = BlockKind.SHORT_BUBBLE if fits_on_a_line else BlockKind.BUBBLE
        self._shows_source = self._source_changed = False
        self._text_stream = self._new_stream(quoted=False)

    @property
    def message(self) -> StoredMessage:
        return replace(self._message, text="".join(self._texts), reasoning="".join(self._thoughts))

    @property
    def is_generating(self) -> bool:
        return self._message.ending == "writing"

    @property
    def length(self) -> int:
        return self._head.length + self._reasoning.length + self._body.length + self._foot.length

    @property
    def behind(self) -> bool:
        return self._captions_stale or self._has_unread_text() or self._has_drawings()

    @property
    def draws_next(self) -> bool:
        """Whether the next `write` puts formulas in, which may be anywhere in the message."""
        return not self._has_unread_text() and self._has_drawings()

    def update(self, message: StoredMessage, versions: list[int], is_first_seen: bool) -> None:
        """A message only ever grows."""
        known = sum(map(len, self._thoughts))
        self.extend(message.text[self._text_stream.length :], message.reasoning[known:])
        state = replace(message, text="", reasoning=""), versions, is_first_seen
        if state != (self._message, self.versions, self._is_first_seen):
            self._message, self.versions, self._is_first_seen = state
            self._captions_stale = True

    def extend(self, text: str, reasoning: str) -> None:
        if (text and not self._texts) or (reasoning and not self._has_thoughts()):
            self._captions_stale = True
        if text:
            self._texts.append(text)
            self._text_stream.add(text)
        if reasoning:
            self._thoughts.append(reasoning)
            if self._thought_stream:
                self._thought_stream.add(reasoning)

    def show_wait(self, words: str) -> None:
        self._awaited, self._captions_stale = words, True

    def toggle_reasoning(self) -> None:
        self._restart_reasoning(is_open=self._thought_stream is None)

    def toggle_source(self) -> None:
        self._shows_source, self._source_changed = not self._shows_source, True
        self._text_stream = self._new_stream(quoted=False)
        self._text_stream.add("".join(self._texts))
        self._restart_reasoning(is_open=self._thought_stream is not None)

    def write(self, cursor: QTextCursor, start: int) -> None:
        """One short step."""
        draws = self.draws_next
        if self._captions_stale:
            self._head.update(cursor, start, [], self._heading())
        start += self._head.length
        if self._fold_changed:
            remove(cursor, start, start + self._reasoning.length)
            self._reasoning, self._fold_changed = Section(self._formats), False
        if self._thought_stream and self._thought_stream.behind:
            self._reasoning.update(cursor, start, *self._thought_stream.advance())
        elif draws and self._reasoning.has_drawings:
            self._reasoning.show_drawings(cursor, start)
        start += self._reasoning.length
        if self._source_changed:
            remove(cursor, start, start + self._body.length)
            self._body, self._source_changed = Section(self._formats), False
        if self._text_stream.behind:
            closed, rest = self._text_stream.advance()
            if self._message.role == "user" and not self._body.has_closed:
                first = closed or rest
                first[0] = first[0]._replace(gap=END_PADDING + (6 if self._head.length else 18))
            self._body.update(cursor, start, closed, rest)
        elif draws and self._body.has_drawings:
            self._body.show_drawings(cursor, start)
        if self._captions_stale and not self._text_stream.behind:
            self._foot.update(cursor, start + self._body.length, [], self._footer())
            self._captions_stale = False

    def _has_unread_text(self) -> bool:
        return any(stream and stream.behind for stream in (self._text_stream, self._thought_stream))

    def _has_drawings(self) -> bool:
        return self._reasoning.has_drawings or self._body.has_drawings

    def _has_thoughts(self) -> bool:
        return any(thought.strip() for thought in self._thoughts)

    def _new_stream(self, quoted: bool) -> BlockStream:
        if self._message.role == "user":
            return PlainStream(Block(self._bubble))
        if self._shows_source:
            first = Block(BlockKind.TEXT, gap=10, indent=int(quoted), quote=int(quoted))
            return PlainStream(first, Style.MONOSPACE)
        return MarkdownStream(quoted)

    def _restart_reasoning(self, is_open: bool) -> None:
        self._thought_stream = self._new_stream(quoted=True) if is_open else None
        if self._thought_stream:
            self._thought_stream.add("".join(self._thoughts))
        self._captions_stale = self._fold_changed = True

    def _heading(self) -> list[Block]:
        blocks = captions.heading(self._message, self._is_first_seen)
        if self._has_thoughts():
            is_thinking = self.is_generating and not self._texts
            is_open = self._thought_stream is not None
            blocks.append(captions.reasoning_switch(self._message, is_open, is_thinking))
        return blocks

    def _footer(self) -> list[Block]:
        if self.is_generating:
            return [] if self._texts or self._has_thoughts() else [captions.waiting(self._awaited)]
        return captions.footer(self.message, self.versions, self._body.last_kind)
