"""Tool calls in a terminal: showing them, and asking whether they may run."""

import signal
import sys
from pathlib import Path

from elbowroom.chat.messages import ToolCall, ToolResult, joined
from elbowroom.chat.tools.calls import arguments_of, shown_arguments
from elbowroom.chat.tools.config import ChatTools, read_mcp_json
from elbowroom.chat.tools.loop import ToolLoop
from elbowroom.chat.tools.toolbox import OfferedTool, Toolbox
from elbowroom.cli.output import note, show_json
from elbowroom.errors import Cancelled
from elbowroom.progress import Cancel

_SHOWN_CHARACTERS = 300


class TerminalTools:
    """Naming the file turns its servers on. The window's servers and permissions do not apply."""

    def __init__(self, file: Path, allowed: list[str], json: bool) -> None:
        self.toolbox = Toolbox(read_mcp_json(file))
        self.loop = ToolLoop(self.toolbox, ChatTools(frozenset(self.toolbox.servers)), self._permit)
        self._allowed, self._json = set(allowed), json
        self._deltas: list[ToolCall] = []

    def start(self, cancel: Cancel) -> None:
        """A script must not go on without the tools that it counts on."""
        for failure in self.toolbox.start(self.loop.chosen, cancel):
            raise failure
        offered = self.toolbox.offered(self.loop.chosen)
        known = {*offered, *(tool.own_name for tool in offered.values())}
        for name in sorted(self._allowed - known):
            note(f"--allow-tool {name}: there is no such tool. There are: {', '.join(offered)}.")

    def hear(self, delta: ToolCall | ToolResult) -> None:
        if isinstance(delta, ToolCall):
            self._deltas.append(delta)
            return
        self._show_calls()
        if self._json:
            result = {"id": delta.id, "name": delta.name, "text": delta.text}
            show_json({"event": "tool_result", **result, "is_error": delta.is_error}, indent=None)
        if delta.is_error or not self._json:
            note(f"{delta.name}: {_brief(delta.text)}")

    def _show_calls(self) -> None:
        calls, self._deltas = joined(self._deltas), []
        for call in calls:
            assert isinstance(call, ToolCall)
            if self._json:
                fields = {"id": call.id, "name": call.name, "arguments": arguments_of(call)}
                show_json({"event": "tool_call", **fields}, indent=None)
            else:
                note(f"Tool call: {call.name} {_brief(shown_arguments(call, indent=None))}")

    def _permit(self, call: ToolCall, tool: OfferedTool, cancel: Cancel) -> bool:
        self._show_calls()
        if self._allowed & {call.name, tool.own_name}:
            return True
        if not (sys.stdin and sys.stdin.isatty()):
            note(f"There is no terminal to ask. To let it run, add --allow-tool {call.name}.")
            return False
        note(f"Run {call.name} from “{tool.server.config.name}” with {shown_arguments(call)}?")
        answer = _answer("[y] once, [c] for this chat, [N] no: ", cancel)
        if answer in ("c", "chat"):
            self._allowed.add(call.name)
        return answer in ("y", "yes", "c", "chat")


def _answer(question: str, cancel: Cancel) -> str:
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        note(question, end="")
        return sys.stdin.readline().strip().lower()
    except UnicodeError:
        return ""
    except KeyboardInterrupt:
        note("")
        cancel.set()
        raise Cancelled from None
    finally:
        signal.signal(signal.SIGINT, usual)


def _brief(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _SHOWN_CHARACTERS else f"{line[:_SHOWN_CHARACTERS]}…"
