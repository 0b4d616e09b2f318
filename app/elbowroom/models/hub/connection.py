"""HTTP to the model hub: cancellable at any moment, with failures put into words.

huggingface_hub's own client is not used: it cannot be cancelled, sleeps through rate limits, and
tells the hub about the software around it.
"""

import re
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import Empty, Full, Queue
from threading import Event, Thread

import httpx2
from httpx2._utils import get_environment_proxies
from huggingface_hub import constants

from elbowroom.errors import Cancelled, UserError
from elbowroom.models.hub.access_token import hub_endpoint, hub_token
from elbowroom.progress import Cancel
from elbowroom.sizes import KIB

_POLL_S = 0.05
_CONNECT_S = 10
_SILENCE_S = 30
_RATE_WINDOW_S = 10.0
_LONGEST_WINDOW_S = 300.0
_LEAST_BYTES_PER_S = 4 * KIB
_LEAST_SHARE_OF_BEST = 1 / 20
_CHECK = "Check the proxy, and HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY."
# GNOME writes socks://, and Python gives Windows' setting as socks4://, whatever the server speaks.
_TRIED_AS_SOCKS5 = re.compile("^socks(4a?)?(?=://)", re.IGNORECASE)


class Interrupted(UserError):
    """A failure that trying again may mend."""


class NeedsToken(UserError):
    """A repository that the hub does not open to this user."""


@dataclass(frozen=True)
class ByteChunk:
    """Part of a body. A server that ignores ranges starts at offset 0, whatever was asked."""

    offset: int
    data: bytes
    next_page: str


class _RateWatch:
    """Breaks off a transfer that has slowed to a trickle, since a new connection is often fast.

    Each time that this does not help it waits twice as long, so a slow link loses next to nothing.
    """

    def __init__(self) -> None:
        self._best = 0.0
        self._window_s = _RATE_WINDOW_S

    def watched(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        size, waited_s, since = 0, 0.0, time.monotonic()
        for chunk in chunks:
            size, waited_s = size + len(chunk), waited_s + time.monotonic() - since
            yield chunk
            since = time.monotonic()  # time spent on a slow disk is not the network's
            if waited_s >= self._window_s:
                self._check(size / waited_s)
                size, waited_s = 0, 0.0

    def _check(self, rate: float) -> None:
        self._best = max(self._best, rate)
        if rate < max(_LEAST_BYTES_PER_S, self._best * _LEAST_SHARE_OF_BEST):
            self._window_s = min(2 * self._window_s, _LONGEST_WINDOW_S)
            raise Interrupted(f"The download slowed to {rate:,.0f} bytes a second.", "Try again.")
        self._window_s = _RATE_WINDOW_S


class Connection:
    """Close it after use. Requests share its sockets."""

    def __init__(self) -> None:
        self.endpoint = hub_endpoint()
        self._token = hub_token()
        self._token_refused = False
        self._rate = _RateWatch()
        try:
            self._hub = httpx2.URL(self.endpoint)
            if self._hub.scheme not in ("http", "https") or not self._hub.host:
                raise httpx2.InvalidURL("it must start with https://")
            self._client = httpx2.Client(
                headers={"User-Agent": "elbowroom"},
                follow_redirects=True,
                transport=httpx2.HTTPTransport(),  # without one, httpx sets up the proxies itself
                mounts=proxy_mounts(),
                timeout=httpx2.Timeout(
                    max(_SILENCE_S, constants.HF_HUB_DOWNLOAD_TIMEOUT), connect=_CONNECT_S
                ),
                event_hooks={"request": [self._authorise]},
            )
        except (httpx2.InvalidURL, ValueError, ImportError, OSError) as error:
            raise UserError(
                f"No connection to {self.endpoint} can be set up: {error}.",
                "Check HF_ENDPOINT, and the proxy and certificate variables.",
            ) from None

    def close(self) -> None:
        self._client.close()

    def get(
        self, url: str, subject: str, cancel: Cancel, span: range | None = None
    ) -> Generator[ByteChunk]:
        """The body, or the bytes in `span`. `subject` names what is asked for, in errors."""
        if constants.HF_HUB_OFFLINE:
            raise UserError("Downloads are switched off.", "Unset HF_HUB_OFFLINE to allow them.")
        return _abandonable(self._get(url, subject, span), cancel)

    def _authorise(self, request: httpx2.Request) -> None:
        # Runs for every redirect too: files are served by other hosts, which get no token.
        request.headers.pop("Authorization", None)
        if self._token and not self._token_refused and request.url.origin == self._hub.origin:
            request.headers["Authorization"] = f"Bearer {self._token}"

    def _get(self, url: str, subject: str, span: range | None) -> Generator[ByteChunk]:
        headers = {}
        if span is not None:
            headers = {"Range": f"bytes={span.start}-{span[-1]}", "Accept-Encoding": "identity"}
        try:
            with self._client.stream("GET", url, headers=headers) as response:
                if response.status_code == 401 and self._token and not self._token_refused:
                    # An expired token should not stand in the way of a public model.
                    self._token_refused = True
                    yield from self._get(url, subject, span)
                    return
                if not response.is_success:
                    raise self._refusal(response, subject)
                start = re.match(r"bytes (\d{1,18})-", response.headers.get("Content-Range", ""))
                offset = int(start[1]) if start and response.status_code == 206 else 0
                next_page = response.links.get("next", {}).get("url", "")
                chunks = response.iter_bytes()
                # Only a server that honours ranges can go on from where it was cut off.
                for data in self._rate.watched(chunks) if response.status_code == 206 else chunks:
                    yield ByteChunk(offset, data, next_page)
                    offset += len(data)
        except ProxyFailure as failure:
            raise Interrupted(
                f"{failure.host} cannot be reached through the proxy {failure.proxy} "
                f"({_reason(failure)}).",
                failure.advice,
            ) from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise Interrupted(
                f"{error.request.url.host} cannot be reached ({_reason(error)}).",
                "Check the network connection and try again.",
            ) from None
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            raise Interrupted(
                f"The connection broke while fetching {subject} ({_reason(error)}).", "Try again."
            ) from None

    def _refusal(self, response: httpx2.Response, subject: str) -> UserError:
        status, host = response.status_code, response.url.host
        if status == 401 and self._token_refused:
            return NeedsToken(
                f"{host} did not accept the access token for {subject} (401).",
                f"Check the name, or make a new token at {self.endpoint}/settings/tokens.",
            )
        if status == 401:
            return NeedsToken(
                f"{subject} is gated or private, or does not exist (401).",
                "Check the name. If it is gated, accept its terms on its web page, and give an "
                "access token under Models or in HF_TOKEN.",
            )
        if status == 403:
            return NeedsToken(
                f"{host} refused access to {subject} (403).",
                "If it is gated, accept its terms on its web page, with the token's account.",
            )
        if status == 404:
            return UserError(f"{subject} was not found on {host} (404).", "Check the name.")
        if status == 429:
            wait = response.headers.get("Retry-After", "")
            when = f"in {wait} seconds" if re.fullmatch(r"\d{1,6}", wait) else "in a few minutes"
            return UserError(f"{host} has had too many requests (429).", f"Try again {when}.")
        kind = Interrupted if response.is_server_error else UserError
        return kind(f"{host} answered with error {status} for {subject}.", "Try again later.")


def _reason(error: Exception) -> str:
    return re.sub(r"^\[\w+ -?\d+\] ", "", str(error)).rstrip(".") or "no answer in time"


def _abandonable(pieces: Generator[ByteChunk], cancel: Cancel) -> Generator[ByteChunk]:
    """Reads on a thread of its own, since a blocked socket or name look-up cannot be stopped."""
    queue: Queue[ByteChunk | Exception | None] = Queue(maxsize=64)
    abandoned = Event()

    def put(outcome: ByteChunk | Exception | None) -> None:
        while not abandoned.is_set():
            with suppress(Full):
                return queue.put(outcome, timeout=_POLL_S)
        raise Cancelled

    def pump() -> None:
        with closing(pieces), suppress(Cancelled):
            try:
                for piece in pieces:
                    put(piece)
                put(None)
            except Exception as error:
                put(error)

    cancel.check()
    Thread(target=pump, name="hub request", daemon=True).start()
    try:
        while True:
            cancel.check()
            try:
                outcome = queue.get(timeout=_POLL_S)
            except Empty:
                continue
            if outcome is None:
                return
            if isinstance(outcome, Exception):
                raise outcome
            yield outcome
    finally:
        abandoned.set()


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
