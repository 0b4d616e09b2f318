"""Downloads through a SOCKS proxy. It and the hub are both on loopback."""

import os
import select
import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from elbowroom.errors import UserError
from elbowroom.models.hub.download import download_named
from elbowroom.progress import Cancel
from tests.support import other_apps

hub, user = other_apps.hub, other_apps.user


class Socks5(StreamRequestHandler):
    def handle(self):
        proxy, read, write = self.server, self.rfile.read, self.wfile.write
        read(read(2)[1])
        if proxy.only_socks4:
            write(b"\0\x5b" + bytes(6))
            return
        write(b"\5\2" if proxy.password else b"\5\0")
        if proxy.password:
            if not read(1):
                return
            _, password = read(read(1)[0]), read(read(1)[0])
            write(b"\1\0" if password == proxy.password else b"\1\1")
        if not (request := read(4)):
            return
        host = socket.inet_ntoa(read(4)) if request[3] == 1 else read(read(1)[0]).decode()
        proxy.hosts.append(host)
        with socket.create_connection(("127.0.0.1", int.from_bytes(read(2)))) as target:
            write(b"\5\0\0\1" + bytes(6))
            other = {target: self.connection, self.connection: target}
            with suppress(ConnectionError):
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)


@pytest.fixture
def proxy(user, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingTCPServer(("127.0.0.1", 0), Socks5) as server:
        server.daemon_threads = True
        server.hosts, server.password, server.only_socks4 = [], b"", False
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(hub, proxy, tmp_path, monkeypatch):
    hub.add("o/r", "m.gguf", b"model")

    def fetch(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value.replace("PROXY", proxy.address))
        return download_named("o/r", ["m.gguf"], tmp_path, lambda _: None, Cancel())[0].read_bytes()

    return fetch


@pytest.mark.parametrize("variable", ["ALL_PROXY", "all_proxy", "HTTP_PROXY"])
@pytest.mark.parametrize("scheme", ["socks", "socks5", "socks5h", "SOCKS5", "socks4", "socks4a"])
def test_every_request_goes_through_the_proxy(hub, proxy, fetch, variable, scheme):
    assert fetch(**{variable: f"{scheme}://PROXY/"}) == b"model"
    assert len(proxy.hosts) == len(hub.requests)


def test_the_proxy_looks_up_the_name(hub, proxy, fetch):
    fetch(ALL_PROXY="socks://PROXY", HF_ENDPOINT=hub.url.replace("127.0.0.1", "localhost"))
    assert proxy.hosts[0] == "localhost"


@pytest.mark.parametrize("exempt", ["127.0.0.1", "localhost,127.0.0.0/8,::1", "*"])
@pytest.mark.parametrize("address", ["socks://PROXY", "ftp://PROXY"])
def test_no_proxy_exempts_a_host(proxy, fetch, exempt, address):
    assert fetch(ALL_PROXY=address, NO_PROXY=exempt) == b"model"
    assert not proxy.hosts


def test_a_variable_that_is_not_needed_does_no_harm(fetch):
    assert fetch(HTTP_PROXY="socks5://PROXY", ALL_PROXY="ftp://PROXY") == b"model"


def test_a_password_is_sent_and_never_shown(proxy, fetch):
    proxy.password = b"se@cret"
    with pytest.raises(UserError, match="Invalid username/password") as refusal:
        fetch(ALL_PROXY="socks://me:wrong@PROXY")
    assert "wrong" not in str(refusal.value)
    assert fetch(ALL_PROXY="socks://me:se%40cret@PROXY") == b"model"


@pytest.mark.parametrize("address", ["ftp://me:secret@PROXY", "socks5://me:secret", "socks://"])
def test_an_address_that_cannot_work_names_its_variable(hub, fetch, address):
    with pytest.raises(UserError, match="ALL_PROXY does not name a proxy") as refusal:
        fetch(ALL_PROXY=address)
    assert "secret" not in str(refusal.value)
    assert not hub.requests


def test_a_proxy_that_speaks_only_socks4_is_named_and_not_bypassed(hub, proxy, fetch):
    proxy.only_socks4 = True
    with pytest.raises(UserError, match=f"socks4://{proxy.address}.*SOCKS4 is not supported"):
        fetch(ALL_PROXY="socks4://PROXY")
    assert not hub.requests


def test_a_proxy_that_is_down_is_named_and_not_bypassed(hub, proxy, fetch):
    proxy.shutdown()
    proxy.server_close()
    with pytest.raises(UserError, match=f"through the proxy socks5://{proxy.address}"):
        fetch(ALL_PROXY="socks5://PROXY")
    assert not hub.requests
