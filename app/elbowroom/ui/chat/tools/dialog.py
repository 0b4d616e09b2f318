"""The MCP servers, which of their tools the open chat offers, and what each may do unasked."""

from functools import partial

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QDialog, QFrame, QWidget

from elbowroom.chat.conversation import Approval, standing_approval
from elbowroom.chat.messages import Tool
from elbowroom.chat.tools.calls import visible
from elbowroom.chat.tools.config import ServerConfig
from elbowroom.plain_text import counted
from elbowroom.ui.chat.tools.server_forms import PasteForm, ServerForm
from elbowroom.ui.chat.tools.state import ToolState
from elbowroom.ui.focus import next_control
from elbowroom.ui.style.theme import set_role
from elbowroom.ui.widgets.controls import (
    ElidedLabel,
    Label,
    Scroller,
    Switch,
    button,
    clear,
    column,
    icon_button,
    row,
    rule,
    without_mnemonic,
)
from elbowroom.ui.widgets.dialogs import Dialog

_SIZE = QSize(660, 540)
_MOST_SHOWN = 8000  # characters
_PURPOSE = (
    "MCP servers give the model tools, such as reading files or searching. "
    "Tick the ones for this chat. A call runs only after you allow it."
)
_PERMISSIONS: dict[Approval, str] = {
    "once": "Ask each time",
    "chat": "Allow in this chat",
    "always": "Always allow",
}


class ToolsDialog(QDialog):
    def __init__(self, parent: QWidget, state: ToolState) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Tools")
        self._state = state
        self.cards: dict[str, ServerCard] = {}
        self._cards = column(spacing=10)
        self._empty = Label("No MCP server yet. Add one, or paste its mcp.json.", "muted")
        self._empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.problem = Label(role="danger", wrap=True)
        self.cost = Label(role="muted", wrap=True)
        self.add = button("Add a server…", lambda: _open(ServerForm(self), state), "", "plus")
        self.paste = button("Paste mcp.json…", lambda: _open(PasteForm(self), state))
        done = button("Done", self.accept, "primary")
        done.setDefault(True)
        self._list = Scroller(column(self._cards, None))
        layout = column(
            Label("Tools", "heading"),
            Label(_PURPOSE, "muted", wrap=True),
            self.problem,
            self._empty,
            self._list,
            self.cost,
            row(self.add, self.paste, None, done),
            spacing=12,
            margin=20,
        )
        for part in (self._empty, self._list):
            layout.setStretchFactor(part, 1)
        self.setLayout(layout)
        self.resize(_SIZE.boundedTo(parent.screen().availableSize() * 0.9))
        state.changed.connect(self._show)
        state.refresh()
        done.setFocus()

    def focusNextPrevChild(self, forward: bool) -> bool:
        moved = next_control(self, forward) or super().focusNextPrevChild(forward)
        if focused := self.focusWidget():
            self._list.ensureWidgetVisible(focused)
        return moved

    def _show(self) -> None:
        state = self._state
        configs = [server.config for server in state.saved.values()]
        if configs != [card.config for card in self.cards.values()]:
            clear(self._cards)
            self.cards = {config.name: ServerCard(state, config) for config in configs}
            for card in self.cards.values():
                self._cards.addWidget(card)
        for card in self.cards.values():
            card.refresh()
        self._empty.setVisible(not configs)
        self._list.setVisible(bool(configs))
        self.problem.show_text(state.problem)
        cost = f", taking {counted(state.tokens, 'token')} of its context" if state.tokens else ""
        tools = counted(len(state.offered), "tool") if state.offered else "no tools"
        self.cost.show_text(f"This chat has {tools}{cost}." if configs else "")


class ServerCard(QFrame):
    def __init__(self, state: ToolState, config: ServerConfig) -> None:
        super().__init__()
        set_role(self, "card")
        self._state, self.config, name = state, config, config.name
        self._tools: tuple[Tool, ...] = ()
        self.rows: dict[str, tuple[QCheckBox, QComboBox]] = {}
        self.switch = Switch(f"Turn on {name}")
        self.switch.clicked.connect(lambda is_on: state.switch(name, is_on))
        self.status = Label(role="caption")
        self.in_chat = QCheckBox("Use in this chat")
        self.in_chat.clicked.connect(self._use)
        self.edit = icon_button("pencil-simple", f"Edit {name}", self._edit)
        self.remove = icon_button("trash", f"Remove {name}", self._remove)
        self.failure = Label(role="danger", wrap=True).selectable()
        self.retry = button("Try again", self._start)
        self._rows = column(spacing=4)
        title = (self.switch, ElidedLabel(name, "strong"), self.status)
        failure = row(self.failure, self.retry)
        failure.setStretch(0, 1)
        self.target = Label(_described(config), "caption", wrap=True).selectable()
        heading = row(*title, None, self.in_chat, self.edit, self.remove, spacing=6)
        self.setLayout(column(heading, self.target, failure, self._rows, spacing=6, margin=12))

    def refresh(self) -> None:
        state, name = self._state, self.config.name
        server = state.conversation.toolbox.servers.get(name)
        is_starting, tools = server in state.starting, server.tools if server else ()
        failure = server.failure if server and not is_starting else None
        status = "Starting…" if is_starting else counted(len(tools), "tool") if tools else "On"
        self.status.setText("Failed" if failure else status if server else "Off")
        self.switch.setChecked(server is not None)
        self.failure.show_text(str(failure or ""))
        self.retry.setVisible(failure is not None)
        is_used = name in state.chosen.servers
        self.in_chat.setVisible(server is not None)
        self.in_chat.setChecked(is_used)
        if tools != self._tools:
            self._list(tools)
        for tool, (tick, permission) in self.rows.items():
            tick.setEnabled(is_used)
            tick.setChecked(is_used and (name, tool) not in state.chosen.left_out)
            given = standing_approval(state.saved, state.chosen, self.config, tool)
            permission.setCurrentIndex(list(_PERMISSIONS).index(given))

    def _list(self, tools: tuple[Tool, ...]) -> None:
        clear(self._rows)
        self._tools, self.rows = tools, {}
        if tools:
            self._rows.addWidget(rule())
        for tool in tools:
            name = " ".join(tool.name.split())[:48]
            tick, permission = QCheckBox(without_mnemonic(name)), QComboBox()
            tick.clicked.connect(partial(self._tick, tool.name, tick))
            permission.addItems(list(_PERMISSIONS.values()))
            permission.setAccessibleName(f"Permission for {name}")
            permission.activated.connect(partial(self._permit, tool.name))
            # Scrolling through the list must not give a permission on the way.
            permission.wheelEvent = lambda event: event.ignore()  # type: ignore[method-assign]
            about = ElidedLabel(" ".join(tool.description[:600].split()), "caption")
            line = row(tick, about, permission)
            line.setStretch(1, 1)
            self._rows.addLayout(line)
            self.rows[tool.name] = tick, permission

    def _use(self, is_used: bool) -> None:
        state = self._state
        state.change(partial(state.conversation.choose_server, self.config.name, is_used))

    def _tick(self, tool: str, tick: QCheckBox, *_: object) -> None:
        state, is_used = self._state, tick.isChecked()
        state.change(partial(state.conversation.choose_tool, self.config.name, tool, is_used))

    def _permit(self, tool: str, index: int) -> None:
        conversation, given = self._state.conversation, list(_PERMISSIONS)[index]
        self._state.change(partial(conversation.allow, conversation.chat, self.config, tool, given))

    def _start(self) -> None:
        self.switch.setFocus()
        if server := self._state.conversation.toolbox.servers.get(self.config.name):
            self._state.start(server)
        self.refresh()

    def _edit(self) -> None:
        _open(ServerForm(self.window(), self.config), self._state)

    def _remove(self) -> None:
        name, text = self.config.name, "Its keys and permissions go too. Chats keep its calls."
        remove = partial(self._state.conversation.remove_server, name)
        _open(
            Dialog(self.window(), f"Remove “{name}”?", text, "Remove", remove, "danger"),
            self._state,
        )


def _described(config: ServerConfig) -> str:
    """All that decides what turning it on runs, but no variable's value, which may be a key."""
    lines = [config.target]
    lines += [f"In {config.cwd}"] * bool(config.cwd)
    lines += [f"Sets {', '.join(config.env)}"] * bool(config.env)
    text = "\n".join(lines)
    more = f"… and {len(text) - _MOST_SHOWN:,} more characters" * (len(text) > _MOST_SHOWN)
    return visible(text[:_MOST_SHOWN]) + more


def _open(dialog: Dialog, state: ToolState) -> None:
    dialog.accepted.connect(state.refresh)
    dialog.open()
