"""Where the server listens and whom it answers, and the file in which the window keeps that.

Values that are not safe cannot be made. Only this user can read the file, since it holds the key.
"""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from elbowroom.errors import BadValue
from elbowroom.paths import config_folder
from elbowroom.storage import checking_values, read_versioned, write_versioned

LOOPBACK = "127.0.0.1"
LONGEST_IDLE_MINUTES = 7 * 24 * 60

_NAME = r"[a-z0-9_.-]+"
_ORIGIN = rf"[a-z][a-z0-9+.-]*://({_NAME}|\[[0-9a-f:.]+\])(:[0-9]{{1,5}})?"
_USUAL_PORTS = {"http": ":80", "https": ":443"}
_VERSION = 1


@dataclass(frozen=True)
class ServerOptions:
    """Raises `BadValue`. `typed` also tidies what people write."""

    address: str = LOOPBACK
    port: int = 8080
    key: str = field(default="", repr=False)
    origins: tuple[str, ...] = ()  # web pages that may call it
    hosts: tuple[str, ...] = ()  # other names that it may be reached by
    idle_minutes: float = 10.0  # 0 is never

    def __post_init__(self) -> None:
        if not is_ip_address(self.address):
            raise BadValue(
                f"The address cannot be {self.address[:80]!r}.",
                f"Use one of this machine's, such as {LOOPBACK}, or 0.0.0.0 for all of them.",
            )
        if not 0 <= self.port < 2**16:
            raise BadValue("The port must be from 1 to 65535.")
        if not re.fullmatch("[!-~]*", self.key):
            raise BadValue("The key can hold only ASCII letters, digits and punctuation.")
        if not (self.key or self.is_local):
            raise BadValue(
                f"Other machines can reach {self.address}, so listening there needs a key.",
                f"Set a key, or listen on {LOOPBACK}.",
            )
        if not 0 <= self.idle_minutes <= LONGEST_IDLE_MINUTES:
            raise BadValue(f"The idle time must be from 0 to {LONGEST_IDLE_MINUTES:,} minutes.")
        for origin in self.origins:
            if not re.fullmatch(_ORIGIN, origin):
                raise BadValue(
                    f"{origin[:80]!r} is not an origin.", "Write it as http://localhost:3000."
                )
        for host in self.hosts:
            if not (re.fullmatch(_NAME, host) or is_ip_address(host)):
                raise BadValue(f"{host[:80]!r} is not a host name.", "Write it as desk.local.")

    @classmethod
    def typed(
        cls,
        address: str,
        port: int,
        key: str,
        origins: Iterable[str],
        hosts: Iterable[str],
        idle_minutes: float,
    ) -> "ServerOptions":
        address = host_name(address)
        return cls(
            LOOPBACK if address in ("", "localhost") else address,
            port,
            key.strip(),
            tuple(map(_origin, _items(origins))),
            tuple(map(host_name, _items(hosts))),
            idle_minutes,
        )

    @property
    def is_local(self) -> bool:
        return ip_address(self.address).is_loopback

    def url(self, port: int) -> str:
        """The base URL for a client on this machine."""
        address = ip_address(self.address)
        if address.version == 6:
            return f"http://[{'::1' if address.is_unspecified else address}]:{port}/v1"
        return f"http://{LOOPBACK if address.is_unspecified else address}:{port}/v1"


def host_name(text: str) -> str:
    """Without its port, its brackets or a last dot."""
    text = text.strip().lower()
    with_port = re.fullmatch(r"\[(.*)\](?::\d*)?|([^:]*):\d*", text)
    return (with_port[1] or with_port[2] or "" if with_port else text).removesuffix(".")


def is_ip_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True


def _items(texts: Iterable[str]) -> list[str]:
    return " ".join(texts).replace(",", " ").lower().split()


def _origin(text: str) -> str:
    """As a browser sends it."""
    return text.removesuffix("/").removesuffix(_USUAL_PORTS.get(text.partition(":")[0], ""))


@dataclass(frozen=True)
class StoredServer:
    is_on: bool = False
    options: ServerOptions = field(default_factory=ServerOptions)


def stored_path() -> Path:
    return config_folder() / "server.json"


def read_stored() -> StoredServer:
    """Raises `UnreadableFile`."""
    content, usual = read_versioned(stored_path(), _VERSION) or {}, _content(StoredServer())
    values = {name: content.get(name, default) for name, default in usual.items()}
    with checking_values(stored_path()):
        for name, value in values.items():
            if not _is_like(value, usual[name]):
                raise BadValue(f"{name} holds the wrong kind of value.")
        return StoredServer(values.pop("on"), ServerOptions.typed(**values))


def write_stored(stored: StoredServer) -> None:
    """Raises `UnreadableFile` rather than replace a file that cannot be used."""
    read_stored()
    write_versioned(stored_path(), _VERSION, _content(stored))


def _content(stored: StoredServer) -> dict[str, Any]:
    return {"on": stored.is_on, **asdict(stored.options)}


def _is_like(value: object, default: object) -> bool:
    if isinstance(default, tuple):
        return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    return type(value) is type(default) or (type(value), type(default)) == (int, float)
