"""A chat as Markdown, for people, or as JSON with every branch, for programs."""

import json
import re
from dataclasses import asdict
from datetime import UTC, datetime

from markdown_it import MarkdownIt

from elbowroom.chat.attachments import code_block
from elbowroom.chat.history import Chat, History, StoredMessage
from elbowroom.chat.history.messages import part_fields
from elbowroom.chat.history.records import ENDINGS
from elbowroom.chat.messages import Part, TextPart, ToolCall, ToolResult
from elbowroom.chat.tools.calls import shown_arguments

EXPORT_VERSION = 1
_BLOCKS = MarkdownIt("commonmark", {"html": False}).disable("inline")
_LINE_START = re.compile(r"(?<=\n)|(?<=\r)(?!\n)")
# An escape or a code span on one line, which stay; or the start of a tag or of an image.
_LIVE = re.compile(
    r"\\.|(?P<ticks>`+)(?!`)(?:[^\n]*?[^`\n](?P=ticks)(?!`))?|(?P<live><(?=[A-Za-z/!?])|!(?=\[))"
)
_MARKUP = re.compile(r"[\\`*\[\]<>&~#|]|(?<![^\W_])_|_(?![^\W_])")


def as_markdown(history: History, chat: Chat) -> str:
    """The branch in use. Messages keep their Markdown, but HTML and images stay text."""
    parts = [f"# {_literal(chat.name)}"]
    if chat.system:
        parts += ["## System prompt", _closed(_inert(chat.system))]
    for message in history.thread(chat.leaf):
        parts += _message_parts(message)
    return "\n\n".join(filter(None, parts)) + "\n"


def as_json(history: History, chat: Chat) -> str:
    content = {
        "version": EXPORT_VERSION,
        "name": chat.name,
        "system": chat.system,
        "pinned": chat.pinned,
        "created": _moment(chat.created),
        "updated": _moment(chat.updated),
        "leaf": chat.leaf,
        "messages": [_message_fields(message) for message in history.tree(chat.id)],
    }
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def _message_parts(message: StoredMessage) -> list[str]:
    speaker = "You" if message.role == "user" else message.details.model or "Assistant"
    parts = [f"## {_literal(speaker)}"]
    for file in message.attachments:
        parts += [f"Attached: {_literal(file.name)}", code_block(file.text)]
    parts += (block for part in message.parts for block in _part_blocks(part))
    if message.ending and message.ending != "stop":
        parts.append(f"*{ENDINGS[message.ending]}.* {_literal(message.details.error)}".rstrip())
    return parts


def _part_blocks(part: Part) -> list[str]:
    if isinstance(part, ToolCall):
        return [f"**Tool call:** {_literal(part.name)}", code_block(shown_arguments(part))]
    if isinstance(part, ToolResult):
        title = "Tool error" if part.is_error else "Tool result"
        return [f"**{title}:** {_literal(part.name)}", code_block(part.text)]
    if isinstance(part, TextPart):
        return [_closed(_inert(part.text))]
    lines = ["**Reasoning**", "", *_inert(part.text.strip()).splitlines()]
    return ["\n".join(f"> {line}".rstrip() for line in lines)] if part.text.strip() else []


def _message_fields(message: StoredMessage) -> dict[str, object]:
    fields = {**asdict(message), "created": _moment(message.created)}
    del fields["chat"], fields["tool_rounds"]
    if message.tool_rounds:
        fields["tool_rounds"] = part_fields(message.tool_rounds)
    fields["attachments"] = [{"name": file.name, "text": file.text} for file in message.attachments]
    details = fields.pop("details")
    return fields | details if message.role == "assistant" else fields


def _inert(text: str) -> str:
    """Escape what a viewer would run or fetch. Code is shown as written, and needs no escape."""
    lines = _LINE_START.split(text)
    for block in _BLOCKS.parse(text):
        if block.map and block.type == "inline":
            span = slice(*block.map)
            lines[span] = [_LIVE.sub(_escaped, line) for line in lines[span]]
    return "".join(lines)


def _escaped(found: re.Match[str]) -> str:
    return f"\\{found[0]}" if found["live"] else found[0]


def _closed(text: str) -> str:
    """A reply that ended inside a code block must not swallow the messages after it."""
    last = _BLOCKS.parse(f"{text}\n\n## Next")[-1]
    fence = last.markup if last.type == "fence" else ""
    return f"{text.rstrip()}\n{fence}".strip("\n")


def _literal(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
