"""The proxies that the environment names, in the spellings that desktops and VPN clients use."""

import re

import httpx2
from httpx2._utils import get_environment_proxies

from elbowroom.errors import UserError

_CHECK = "Check the proxy, and HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY."
# GNOME writes socks://, and Python gives Windows' setting as socks4://, whatever the server speaks.
_TRIED_AS_SOCKS5 = re.compile("^socks(4a?)?(?=://)", re.IGNORECASE)


class ProxyFailure(Exception):
    """A request that got no answer through a proxy. It holds no password."""

    def __init__(self, reason: str, host: str, proxy: str) -> None:
        super().__init__(reason)
        self.host, self.proxy = host, proxy
        is_socks = proxy.startswith("socks")
        self.advice = (
            f"{_CHECK} It must speak SOCKS5: SOCKS4 is not supported." if is_socks else _CHECK
        )


def proxy_mounts() -> dict[str, httpx2.BaseTransport | None]:
    """For each pattern of addresses, its proxy, or None where `NO_PROXY` exempts it."""
    return {
        pattern: _ProxyTransport(address.strip(), pattern.removesuffix("://")) if address else None
        for pattern, address in get_environment_proxies().items()
    }


class _ProxyTransport(httpx2.BaseTransport):
    """A proxy that cannot be used stops only the requests that are meant for it."""

    def __init__(self, address: str, scheme: str) -> None:
        self._variable = f"{scheme.upper()}_PROXY"
        self._transport: httpx2.HTTPTransport | None = None
        try:
            url = httpx2.URL(address)
            proxy = httpx2.Proxy(_TRIED_AS_SOCKS5.sub("socks5", address))
        except (httpx2.InvalidURL, ValueError):
            return
        self._name = f"{url.scheme}://{url.netloc.decode()}"
        if url.host and (url.port or 0) < 2**16:
            self._transport = httpx2.HTTPTransport(proxy=proxy)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if not self._transport:
            raise UserError(
                f"{self._variable} does not name a proxy that can be used.",
                "Write it as http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT.",
            )
        try:
            return self._transport.handle_request(request)
        except httpx2.TransportError as error:
            raise ProxyFailure(str(error), request.url.host, self._name) from None

    def close(self) -> None:
        if self._transport:
            self._transport.close()
