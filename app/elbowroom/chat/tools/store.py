"""The user's MCP servers, in a file that only this user can read, since it may hold keys."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from elbowroom.chat.tools.config import MAX_SERVERS, ServerConfig, server_config
from elbowroom.errors import BadValue
from elbowroom.paths import config_folder
from elbowroom.storage import checking_values, locked_briefly, read_versioned, write_versioned

_VERSION = 1


@dataclass(frozen=True)
class SavedServer:
    config: ServerConfig
    is_on: bool = False
    always_allowed: frozenset[str] = frozenset()  # names of its tools


def servers_path() -> Path:
    return config_folder() / "mcp-servers.json"


def saved_servers() -> dict[str, SavedServer]:
    """By name. Raises `UnreadableFile`, as does each change below."""
    entries = (read_versioned(servers_path(), _VERSION) or {}).get("servers", {})
    servers = {}
    with checking_values(servers_path()):
        if not isinstance(entries, dict):
            raise BadValue("It holds no list of servers.")
        for name, entry in entries.items():
            config = server_config(name, entry)
            allowed = entry.get("always_allowed", [])
            if not isinstance(allowed, list) or not all(isinstance(tool, str) for tool in allowed):
                raise BadValue(f"The permissions of “{name}” are not a list of names.")
            servers[config.name] = SavedServer(config, entry.get("on") is True, frozenset(allowed))
    return servers


def save_servers(configs: Iterable[ServerConfig], replacing: str = "") -> None:
    """A new or changed server is off, and keeps permissions only if it is the same program."""
    with _changing() as servers:
        before = {old.config.identity: old for old in servers.values()}
        servers.pop(replacing, None)
        for config in configs:
            if config.name in servers and servers[config.name].config != config:
                raise BadValue(
                    f"There is already a server called “{config.name}”.",
                    "Edit or remove that one, or choose another name.",
                )
            old = before.get(config.identity, SavedServer(config))
            servers[config.name] = replace(
                old, config=config, is_on=old.is_on and old.config == config
            )
        if len(servers) > MAX_SERVERS:
            raise BadValue(f"There can be up to {MAX_SERVERS} servers.", "Remove one first.")


def remove_server(name: str) -> None:
    with _changing() as servers:
        servers.pop(name, None)


def switch_server(name: str, is_on: bool) -> None:
    with _changing() as servers:
        if name in servers:
            servers[name] = replace(servers[name], is_on=is_on)


def allow_always(config: ServerConfig, tool: str, is_allowed: bool) -> None:
    with _changing() as servers:
        if (server := servers.get(config.name)) and server.config.identity == config.identity:
            tools = server.always_allowed | {tool} if is_allowed else server.always_allowed - {tool}
            servers[config.name] = replace(server, always_allowed=tools)


@contextmanager
def _changing() -> Iterator[dict[str, SavedServer]]:
    with locked_briefly(servers_path()):
        servers = saved_servers()
        yield servers
        entries = {
            name: server.config.as_entry()
            | {"on": server.is_on, "always_allowed": sorted(server.always_allowed)}
            for name, server in servers.items()
        }
        write_versioned(servers_path(), _VERSION, {"servers": entries})
