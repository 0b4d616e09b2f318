"""Whom the server answers."""

import asyncio
import socket

import openai
import pytest

from elbowroom.errors import BadValue, UserError
from elbowroom.server.guard import Guard
from elbowroom.server.lifecycle import Server
from elbowroom.server.options import ServerOptions
from elbowroom.server.streaming import json_response
from tests.support.serving import client_for, said, serving

PAGE = "http://localhost:3000"


def typed(address="", key="", origins=(), hosts=(), idle_minutes=1):
    return ServerOptions.typed(address, 0, key, origins, hosts, idle_minutes)


def test_by_default_it_answers_only_programs_on_this_machine(real):
    assert real.url.startswith("http://127.0.0.1:")
    for host in ("localhost:1", "LOCALHOST.", "127.0.0.1", "[::1]:1"):
        assert real.client.models.list(extra_headers={"Host": host}).data
    assert real.client.models.list(extra_headers={"Origin": real.url.removesuffix("/v1")}).data
    for header, value in (
        *(("Host", host) for host in ("a.example", "localhost.example", "0.0.0.0", "192.0.2.1")),
        *(("Origin", origin) for origin in ("https://a.example", "null", PAGE)),
    ):
        with pytest.raises(openai.PermissionDeniedError, match=f"allow-{header.lower()}") as caught:
            real.chat(extra_headers={header: value})
        assert "access-control-allow-origin" not in caught.value.response.headers


def test_what_the_user_allows_still_needs_the_key(runtime, tiny_model):
    options = {"key": "secret", "origins": (PAGE,), "hosts": ("desk.example",)}
    allowed = {"Origin": PAGE, "Host": "desk.example:1"}
    with (
        serving(runtime, tiny_model, **options) as served,
        client_for(served.url, "secret") as client,
    ):
        with pytest.raises(openai.AuthenticationError):
            served.chat(extra_headers=allowed)
        assert served.send("GET", "/models").status_code == 401
        reply = client.chat.completions.with_raw_response.create(
            model="", messages=said("a"), max_tokens=1, extra_headers=allowed
        )
        assert reply.headers["access-control-allow-origin"] == PAGE
        asks = {"Origin": PAGE, "Access-Control-Request-Headers": "authorization"}
        preflight = served.send("OPTIONS", "/chat/completions", headers=asks)
        assert preflight.headers["access-control-allow-headers"] == "authorization"
        with pytest.raises(openai.PermissionDeniedError):
            client.models.list(extra_headers={"Origin": f"{PAGE}1"})


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1"])
def test_another_address_needs_a_key(address):
    with pytest.raises(BadValue, match="needs a key"):
        typed(address, key="  ")
    assert not typed(address, key="secret").is_local


@pytest.mark.parametrize(
    "wrong",
    [{"address": "desk"}, {"key": "é"}, {"origins": ["*"]}, {"hosts": ["*"]}, {"idle_minutes": -1}],
)
def test_a_wrong_option_is_refused(wrong):
    with pytest.raises(BadValue):
        typed(**wrong)


@pytest.mark.parametrize(
    ("host", "key", "status"),
    [(b"192.0.2.1:80", b"secret", 200), (b"192.0.2.1", b"", 401), (b"a.example", b"secret", 403)],
)
def test_on_a_network_it_answers_to_its_addresses_with_the_key(host, key, status):
    """Without a socket, since a test must not open the machine to its network."""
    headers, sent = [(b"host", host), (b"authorization", b"Bearer " + key)], asyncio.Queue()
    guard = Guard(json_response({}), typed("0.0.0.0", "secret"))
    asyncio.run(
        guard({"type": "http", "method": "GET", "path": "/", "headers": headers}, None, sent.put)
    )
    assert sent.get_nowait()["status"] == status


def test_options_are_read_as_people_type_them():
    options = typed(" Localhost ", " k\n", ["HTTPS://A.example:443/, app://b"], ["Desk.local:80"])
    assert options == ServerOptions(
        "127.0.0.1", 0, "k", ("https://a.example", "app://b"), ("desk.local",), 1
    )


def test_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(UserError, match="Another"):
        Server(ServerOptions(port=other.getsockname()[1]))
