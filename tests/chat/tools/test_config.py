import json
import os
import stat
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.chat.tools import store
from elbowroom.chat.tools.config import (
    ServerConfig,
    parse_mcp_json,
    read_mcp_json,
    server_config,
    split_command,
)
from elbowroom.chat.tools.store import SavedServer, save_servers, saved_servers
from elbowroom.errors import BadValue
from elbowroom.storage import UnreadableFile

TIME = ServerConfig("time", "uvx", ("mcp-server-time",))
ENTRY = '"time": {"command": "uvx", "args": ["mcp-server-time"]}'
WORDS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)


@pytest.mark.parametrize(
    "text",
    [
        '{"mcpServers": {%s}}',
        '{"servers": {%s}, "inputs": []}',
        '{"mcp": {"servers": {%s}}}',
        '"mcpServers": {%s},',
        "{%s}",
        " %s ",
        '// mine\n{"mcpServers": {/* one, */ %s,\r\n},}',
    ],
)
def test_it_is_read_as_people_paste_it(text):
    assert parse_mcp_json(text % ENTRY) == [TIME]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it_without_its_disabled_servers(tmp_path, encoding):
    servers = {"café": {"url": "http://localhost/a//b"}, "off": {"command": "x", "disabled": True}}
    text = json.dumps({"mcpServers": servers}, ensure_ascii=False)
    (tmp_path / "mcp.json").write_text(text, encoding)
    assert read_mcp_json(tmp_path / "mcp.json") == [
        ServerConfig("café", url="http://localhost/a//b")
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not valid JSON, at line 1"),
        ('{\n// note\n"a": {"command": "x" "args": []}}', "line 3, column 22"),
        (r'{"a": {"command": "C:\Users\x"}}', r"Write each \ in a path as \\"),
        ("[1]", "not a list of MCP servers"),
        pytest.param("[" * 100_000, "not a list of MCP servers", id="deep"),
        pytest.param(" " * 2_000_000, "limit is 1 MiB", id="long"),
        ('{"mcpServers": {}}', "No MCP server"),
        ('{"command": "x"}', "has no name"),
        ('{"": {"command": "x"}}', "name must have"),
        ('{"a": 1}', "“a” does not describe a server"),
        ('{"a": {}}', "either a command or a url"),
        ('{"a": {"command": "x", "url": "http://localhost"}}', "either a command or a url"),
        ('{"a": {"url": "localhost:80"}}', "starts with http://"),
        ('{"a": {"url": "http://localhost:x"}}', "starts with http://"),
        ('{"a": {"command": ["x"]}}', "command of “a” must be plain text"),
        ('{"a": {"command": "x\\u0000"}}', "command of “a” must be plain text"),
        ('{"a": {"command": "x", "args": "-y"}}', "args of “a” must be a list"),
        ('{"a": {"command": "x", "env": ["A=secret"]}}', "env of “a”"),
        ('{"a": {"url": "http://localhost", "headers": {"A": "secret\\nB: 1"}}}', "one line"),
        ('{"a": {"command": "x", "timeout": -1}}', "milliseconds"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(text, words):
    with pytest.raises(BadValue) as raised:
        parse_mcp_json(text)
    assert words in str(raised.value)
    assert "secret" not in str(raised.value)


@given(st.lists(WORDS | st.sampled_from(["//", "/*", ",]", '\\"']), max_size=4), WORDS)
def test_any_arguments_survive_the_file_and_the_form(args, value):
    config = ServerConfig("a", "my program", tuple(args), {"KEY": value}, timeout_s=2.5)
    assert parse_mcp_json(json.dumps({"a": config.as_entry()})) == [config]
    assert split_command(config.target) == ["my program", *args]


def test_a_new_server_is_off_and_takes_no_permission_from_what_was_pasted():
    pasted = {"on": True, "always_allowed": ["x"], "alwaysAllow": ["x"], **TIME.as_entry()}
    save_servers([server_config("time", pasted)])
    assert saved_servers() == {"time": SavedServer(TIME)}
    if os.name != "nt":
        assert stat.S_IMODE(store.servers_path().stat().st_mode) == 0o600


def test_permissions_belong_to_the_program_and_can_be_revoked():
    save_servers([TIME])
    store.switch_server("time", True)
    for tool, is_allowed in (("a", True), ("b", True), ("a", False)):
        store.allow_always(TIME, tool, is_allowed)
    save_servers([TIME])
    assert saved_servers() == {"time": SavedServer(TIME, True, frozenset("b"))}
    with_key = replace(TIME, env={"KEY": "1"})
    save_servers([with_key], replacing="time")
    assert saved_servers() == {"time": SavedServer(with_key, False, frozenset("b"))}
    other = replace(TIME, command="other")
    with pytest.raises(BadValue, match="already a server called “time”"):
        save_servers([other])
    save_servers([other], replacing="time")
    store.allow_always(TIME, "a", True)
    assert saved_servers() == {"time": SavedServer(other)}
    store.remove_server("time")
    assert saved_servers() == {}


@pytest.mark.parametrize(
    "content", ["{", '{"version": 2}', '{"version": 1, "servers": {"a": {"url": 1}}}']
)
def test_a_file_that_cannot_be_used_is_left_alone(content):
    store.servers_path().parent.mkdir()
    store.servers_path().write_text(content)
    with pytest.raises(UnreadableFile):
        save_servers([TIME])
    assert store.servers_path().read_text() == content
