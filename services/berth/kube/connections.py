"""Kept-alive HTTP connections for small calls, at about a quarter of aiohttp's CPU cost for each.

A sink spends most of its time on these. Lists, watches, kubelets and proxies are left to aiohttp.
"""

import asyncio
import ssl
from collections import deque
from typing import NamedTuple, cast

import httptools
from yarl import URL

# A router may silently forget a connection that has been quiet for long.
_IDLE_SECONDS = 30

# Not a mapping, since Impersonate-Group comes once for each group.
Headers = list[tuple[str, str]]


class Response(NamedTuple):
    status: int
    body: bytes
    retry_after: str


class NotConnectedError(Exception):
    """No byte of the request has left. The cause says why."""


class _Connection(asyncio.Protocol):
    """Carries one request at a time. The `on_` methods are the parser's callbacks."""

    transport: asyncio.Transport

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self.tls = tls
        self.used_at = 0.0
        self._loop = asyncio.get_running_loop()
        self._answer: asyncio.Future[Response] | None = None
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self.on_header, self.on_body = self._headers.__setitem__, self._body.append
        self._parser = httptools.HttpResponseParser(self)
        # One timer serves many requests, and is put off only when it rings.
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = self._rings_at = 0.0

    def ask(self, request: bytes, deadline: float) -> asyncio.Future[Response]:
        self._answer, self._deadline = self._loop.create_future(), deadline
        if self._timer is None or deadline < self._rings_at:
            self._set_timer()
        self.transport.write(request)
        return self._answer

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._body.clear()
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        framed = self._header(b"content-length") or self._header(b"transfer-encoding")
        if self._body and not framed and exc is None:
            self.on_message_complete()
        else:
            self.fail(ConnectionResetError)

    def fail(self, error: type[OSError]) -> None:
        if self._answer is not None and not self._answer.done():
            self._answer.set_exception(error)

    def _set_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._rings_at = self._loop.call_at(self._deadline, self._ring), self._deadline

    def _ring(self) -> None:
        self._timer = None
        if self._deadline > self._rings_at:
            self._set_timer()
        else:
            self.fail(TimeoutError)

    def _header(self, name: bytes) -> bytes:
        return next((value for each, value in self._headers.items() if each.lower() == name), b"")

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        retry_after = self._header(b"retry-after").decode("latin-1") if status >= 300 else ""
        response = Response(status, b"".join(self._body), retry_after)
        self._headers.clear()
        self._body.clear()
        if response.status < 200:
            return
        expected = self._answer is not None and not self._answer.done()
        if not (expected and self._parser.should_keep_alive()):
            self.transport.close()
        if expected and self._answer is not None:
            self._answer.set_result(response)


class Connections:
    """Holds at most as many connections as there have lately been calls at once."""

    def __init__(self, server: str, server_name: str | None, connect_seconds: float) -> None:
        self._url = URL(server)
        self._prefix = self._url.raw_path.rstrip("/")
        self._host_line = f"Host: {self._url.host_port_subcomponent}\r\n"
        self._server_name = server_name or self._url.raw_host
        self._connect_seconds = connect_seconds
        self._loop = asyncio.get_running_loop()
        self._idle: deque[_Connection] = deque()
        self._closed = False

    async def request(
        self,
        method: str,
        path: str,
        headers: Headers,
        body: bytes,
        tls: ssl.SSLContext | None,
        seconds: float,
    ) -> Response:
        """The path must be quoted, and no header may hold a line break."""
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers])
        start = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._host_line}"
        head = f"{start}{lines}Content-Length: {len(body)}\r\n\r\n"
        deadline = self._loop.time() + seconds
        connection = self._reuse(tls) or await self._connect(tls, min(seconds, self._connect_seconds))
        try:
            response = await connection.ask(head.encode() + body, deadline)
        except BaseException:
            # Its reply could still come, and be taken for the next request's.
            connection.transport.abort()
            raise
        connection.used_at = self._loop.time()
        self._idle.append(connection)
        if self._closed:
            self.close()
        return response

    def close(self) -> None:
        """Calls under way finish first."""
        self._closed = True
        while self._idle:
            self._idle.pop().transport.abort()

    def _reuse(self, tls: ssl.SSLContext | None) -> _Connection | None:
        while self._idle and self._loop.time() - self._idle[0].used_at > _IDLE_SECONDS:
            self._idle.popleft().transport.abort()
        while self._idle:
            connection = self._idle.pop()
            if connection.tls is tls and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    async def _connect(self, tls: ssl.SSLContext | None, seconds: float) -> _Connection:
        host, port, name = self._url.raw_host or "", self._url.port or 0, self._server_name if tls else None
        try:
            async with asyncio.timeout(seconds):
                _, connection = await self._loop.create_connection(
                    lambda: _Connection(tls), host, port, ssl=tls, server_hostname=name
                )
        except OSError as error:
            raise NotConnectedError from error
        return connection
