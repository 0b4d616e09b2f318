"""The window's own lines around a message: who wrote it, how it ended, and its buttons."""

from elbowroom.chat.history import StoredMessage
from elbowroom.chat.history.records import ENDINGS
from elbowroom.plain_text import counted
from elbowroom.ui.chat.markdown.blocks import (
    CARD_KINDS,
    Action,
    Block,
    BlockKind,
    Run,
    Style,
    displayable,
)
from elbowroom.ui.chat.transcript.formats import END_PADDING

_CAPTION = Style.SMALL | Style.MUTED
_SPACE = Run("\u2003", _CAPTION)
_ICONS = {
    Action.COPY: "copy",
    Action.SOURCE: "code",
    Action.EDIT: "pencil-simple",
    Action.REGENERATE: "arrow-clockwise",
    Action.CONTINUE: "fast-forward",
    Action.PREVIOUS: "caret-left",
    Action.NEXT: "caret-right",
}
_ENDING_STYLES = {"failed": Style.DANGER, "interrupted": Style.WARNING, "length": Style.WARNING}


def actions_for(message: StoredMessage, versions: list[int]) -> list[Action]:
    actions = [Action.COPY] if message.text else []
    actions += [Action.SOURCE] if message.role == "assistant" else []
    if message.ending != "writing":
        actions.append(Action.EDIT)
        if message.role == "assistant":
            actions.append(Action.REGENERATE)
            actions += [Action.CONTINUE] if message.text or message.reasoning else []
    actions += [Action.PREVIOUS] if message.id != versions[0] else []
    actions += [Action.NEXT] if message.id != versions[-1] else []
    return actions + ([Action.REASONING] if message.reasoning.strip() else [])


def heading(message: StoredMessage, is_first_seen: bool) -> list[Block]:
    blocks = []
    if is_first_seen:
        mark = Run("Context full: the model no longer sees the messages above", _CAPTION)
        blocks.append(Block(BlockKind.MARK, (mark,), 18))
    if message.role == "user":
        names = [_caption("file-text", file.name) for file in message.attachments]
        blocks += [
            Block(BlockKind.TRAILING_LABEL, runs, 0 if n else 16) for n, runs in enumerate(names)
        ]
        return blocks
    name = _one_line(message.details.model) or "Assistant"
    blocks.append(Block(BlockKind.LABEL, (Run(name, Style.BOLD | _CAPTION),), 8))
    return blocks + [
        Block(BlockKind.LABEL, _caption("info", note), 4) for note in message.details.notes
    ]


def reasoning_switch(message: StoredMessage, is_open: bool, is_thinking: bool) -> Block:
    seconds = message.details.reasoning_s
    words = f"Thought for {_duration(seconds)}" if seconds else "Reasoning"
    caret = Run("caret-down" if is_open else "caret-right", _CAPTION | Style.ICON, Action.REASONING)
    label = Run(f" {'Thinking…' if is_thinking else words}", _CAPTION, Action.REASONING)
    return Block(BlockKind.LABEL, (caret, label), 8)


def waiting(words: str) -> Block:
    return Block(BlockKind.LABEL, (Run("• • •", Style.FAINT), _SPACE, Run(words, _CAPTION)), 10)


def footer(message: StoredMessage, versions: list[int], above: BlockKind | None) -> list[Block]:
    actions = actions_for(message, versions)
    runs: list[Run] = []
    if len(versions) > 1:
        place = Run(f" {versions.index(message.id) + 1} / {len(versions)} ", _CAPTION)
        runs += [_button(Action.PREVIOUS, actions), place, _button(Action.NEXT, actions), _SPACE]
    for action in (Action.COPY, Action.SOURCE, Action.EDIT, Action.REGENERATE, Action.CONTINUE):
        runs += [_button(action, actions), _SPACE] if action in actions else []
    gap = 8 + (END_PADDING if above in CARD_KINDS else 0)
    if not message.ending:
        return [Block(BlockKind.TRAILING_LABEL, tuple(runs[:-1]), gap - 2)]
    style = _CAPTION | _ENDING_STYLES.get(message.ending, Style.PLAIN)
    runs += [Run(_figures(message), _CAPTION), Run(_unbroken(ENDINGS[message.ending]), style)]
    error = message.details.error
    failure = (
        [Block(BlockKind.LABEL, _caption("warning-circle", error, style), gap)] if error else []
    )
    return [*failure, Block(BlockKind.LABEL, tuple(runs), gap)]


def _figures(message: StoredMessage) -> str:
    details = message.details
    parts = [
        f"{details.tokens_per_s:,.1f} tok/s" if details.tokens_per_s else "",
        counted(details.reply_tokens, "token") if details.reply_tokens else "",
        f"first token {details.first_token_s:.2f} s" if details.first_token_s else "",
        "The model wrote nothing" * (message.ending == "stop" and not message.text.strip()),
        "earlier messages left out" if details.first_seen else "",
    ]
    return "".join(f"{_unbroken(part)}\xa0· " for part in parts if part)


def _button(action: Action, available: list[Action]) -> Run:
    if action in available:
        return Run(_ICONS[action], Style.ICON | Style.MUTED, action)
    return Run(_ICONS[action], Style.ICON | Style.FAINT)


def _caption(icon: str, text: str, style: Style = _CAPTION) -> tuple[Run, ...]:
    return Run(icon, style | Style.ICON), Run(f" {_one_line(text)}", style)


def _duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.{1 if seconds < 9.95 else 0}f} s"
    return "{} min {} s".format(*divmod(round(seconds), 60))


def _unbroken(text: str) -> str:
    return text.replace(" ", "\xa0").replace("/", "/\u2060")


def _one_line(text: str) -> str:
    return " ".join(displayable(text[:500]).split())
