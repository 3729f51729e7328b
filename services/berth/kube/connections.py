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
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[Response] | None = None
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []

    def ask(self, request: bytes) -> asyncio.Future[Response]:
        self._answer = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answer

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._body = []
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        framed = b"content-length" in self._headers or b"transfer-encoding" in self._headers
        if self._body and not framed and exc is None:
            self.on_message_complete()
        else:
            self.fail(ConnectionResetError)

    def fail(self, error: type[OSError]) -> None:
        if self._answer is not None and not self._answer.done():
            self._answer.set_exception(error)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        retry_after = self._headers.get(b"retry-after", b"").decode("latin-1")
        response = Response(self._parser.get_status_code(), b"".join(self._body), retry_after)
        self._headers, self._body = {}, []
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
        timer = self._loop.call_at(deadline, connection.fail, TimeoutError)
        try:
            response = await connection.ask(head.encode() + body)
        except BaseException:
            # Its reply could still come, and be taken for the next request's.
            connection.transport.abort()
            raise
        finally:
            timer.cancel()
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
