"""Chats of format 2, which has tool calls, and the first format of the MCP servers' file."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from elbowroom.chat.conversation import standing_approval
from elbowroom.chat.history import History
from elbowroom.chat.messages import ReasoningPart, TextPart, ToolCall, ToolResult
from elbowroom.chat.tools.config import ChatTools, ServerConfig
from elbowroom.chat.tools.store import SavedServer, saved_servers, servers_path
from elbowroom.paths import data_folder

SAMPLES = Path(__file__).parent
TIME = ServerConfig("time", "uvx", ("mcp-server-time",), {"TZ": "UTC"}, "/srv", timeout_s=5)


def opened(version):
    data_folder().mkdir()
    with closing(sqlite3.connect(data_folder() / "chats.sqlite3")) as connection:
        connection.executescript((SAMPLES / version / "chats.sql").read_text("utf-8"))
    return History()


def test_a_chat_opens_with_its_calls_tools_and_permissions():
    with opened("2") as history:
        chat = history.named("Tokyo")
        reply = history.message(chat.leaf)
        assert history.search("jst")[0].message == reply.id
    assert reply.parts == (
        ReasoningPart("Hm"),
        TextPart("Let me look."),
        ToolCall("a1B2c3D4e", "get_current_time", '{"timezone": "Tokyo"}'),
        ToolResult("a1B2c3D4e", "get_current_time", "Invalid timezone", is_error=True),
        ToolCall("f5G6h7I8j", "get_current_time", '{"timezone": "Asia/Tokyo"}'),
        ToolResult("f5G6h7I8j", "get_current_time", "09:30 JST"),
        TextPart("Half past nine."),
    )
    assert (chat.tools.servers, chat.tools.left_out) == ({"time"}, {("time", "sleep")})
    assert standing_approval({}, chat.tools, TIME, "convert_time") == "chat"


def test_a_chat_of_format_1_has_no_tools_and_can_be_given_some():
    with opened("1") as history:
        chat = history.named("Killed")
        assert chat.tools == ChatTools()
        history.set_tools(chat.id, tools := ChatTools(frozenset({"time"})))
        assert history.chat(chat.id).tools == tools


def test_servers_open_with_their_keys_and_permissions():
    servers_path().parent.mkdir()
    shutil.copy(SAMPLES / "2" / "mcp-servers.json", servers_path())
    key = {"Authorization": "Bearer not-a-real-key"}
    web = ServerConfig("web", url="http://localhost:8000/events", headers=key, is_sse=True)
    assert saved_servers() == {
        "time": SavedServer(TIME, True, frozenset({"get_current_time"})),
        "web": SavedServer(web),
    }
