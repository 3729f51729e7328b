"""A lean client of the API server: bytes in, bytes out, and a deadline on everything."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import aiohttp
import msgspec
import structlog
from yarl import URL

from berth import __version__
from berth.kube.calls import NO_REPLY, NOT_SENT, Call, Reply
from berth.kube.connections import Connections, Headers, NotConnectedError
from berth.kube.credentials import Credentials, Login
from berth.model.errors import InputError, UnavailableError

REQUEST_SECONDS = 30
_CONNECT_SECONDS = 10
_MIN_REFRESH_SECONDS = 2
_MAX_REFRESH_SECONDS = 30
_LOGIN_SECONDS = 90
_MAX_RETRY_AFTER_SECONDS = 60
_METHODS = {"get": "GET", "list": "GET", "create": "POST", "patch": "PATCH", "delete": "DELETE"}
_TIMEOUT = aiohttp.ClientTimeout(total=REQUEST_SECONDS, connect=_CONNECT_SECONDS)
_NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError, OSError)

log = structlog.get_logger()


class StreamError(Exception):
    """A watch was refused or cut."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.message)
        self.reply = reply


class Client:
    def __init__(self, credentials: Credentials, session: aiohttp.ClientSession) -> None:
        self._credentials = credentials
        self._session = session
        self._login = credentials.login
        self._connections = Connections(self.server, self._login.server_name, _CONNECT_SECONDS)
        self._rejected = False

    @property
    def server(self) -> str:
        return self._login.server

    async def send(self, call: Call) -> Reply:
        path, method = call.path, _METHODS[call.verb]
        if call.writes:
            # The server gives up when we do, which bounds how late an unanswered write can land.
            path += f"{'&' if call.query else '?'}timeout={REQUEST_SECONDS}s"
        headers, body = self._headers(), b""
        if call.body is not None:
            headers.append(("Content-Type", call.patch_type if call.verb == "patch" else "application/json"))
            body = msgspec.json.encode(call.body)
        if self._login.proxy or call.verb == "list":
            options = self._options(headers) | {"data": body or None}
            return await self._exchange(method, self.server + path, options)
        try:
            response = await self._connections.request(
                method, path, headers, body, self._login.tls, REQUEST_SECONDS
            )
        except (NotConnectedError, OSError) as error:
            return _no_reply(error)
        return self._reply(*response)

    def close(self) -> None:
        self._connections.close()

    async def get(self, path: str) -> Reply:
        """Reads a path that is not a resource, such as /version."""
        return await self._exchange("GET", self.server + path, self._options())

    async def get_from_kubelet(self, address: str, port: int, path: str) -> Reply:
        """The kubelet's certificate must be signed by the cluster's authority, as our token goes with it."""
        url = str(URL.build(scheme="https", host=address, port=port, path=path))
        return await self._exchange("GET", url, self._options() | {"server_hostname": None, "proxy": None})

    async def stream(self, call: Call, seconds: float) -> AsyncGenerator[bytes, None]:
        """An empty chunk once connected, then those of the reply. Raises StreamError if it is cut."""
        url = URL(self.server + call.path, encoded=True)
        timeout = aiohttp.ClientTimeout(total=seconds, connect=_CONNECT_SECONDS)
        try:
            async with self._session.get(url, timeout=timeout, **self._options()) as response:
                if response.status != 200:
                    raise StreamError(await self._read(response))
                yield b""
                async for chunk in response.content.iter_any():
                    yield chunk
        except _NETWORK_ERRORS as error:
            raise StreamError(_no_reply(error)) from None

    async def check(self) -> str:
        """The server's version. Raises if the server cannot be reached or rejects the credentials."""
        reply = await self.get("/version")
        if reply.status == 401:
            raise UnavailableError(f"the API server at {self.server} rejects the credentials (HTTP 401)")
        if not reply.ok:
            raise UnavailableError(f"cannot reach the API server at {self.server}: {reply.message}")
        return str(reply.fields.get("gitVersion", "unknown"))

    async def keep_credentials_fresh(self) -> None:
        seconds = _MIN_REFRESH_SECONDS
        while True:
            await asyncio.sleep(seconds)
            rejected, self._rejected = self._rejected, False
            try:
                await asyncio.wait_for(self._credentials.refresh(rejected), _LOGIN_SECONDS)
            except (InputError, TimeoutError) as error:
                log.warning("credentials not refreshed", cause=str(error) or "timed out")
                seconds = min(2 * seconds, _MAX_REFRESH_SECONDS)
            else:
                self._adopt(self._credentials.login)
                seconds = _MIN_REFRESH_SECONDS

    def _adopt(self, login: Login) -> None:
        if (login.server, login.server_name) != (self.server, self._login.server_name):
            log.info("the kubeconfig names another address", server=login.server)
            self._connections.close()
            self._connections = Connections(login.server, login.server_name, _CONNECT_SECONDS)
        self._login = login

    def _headers(self) -> Headers:
        return [("User-Agent", f"berth/{__version__}"), ("Accept", "application/json"), *self._login.headers]

    def _options(self, headers: Headers | None = None) -> dict[str, Any]:
        login = self._login
        encoding = ("Accept-Encoding", "gzip" if login.compress else "identity")
        return {
            "headers": [*(headers or self._headers()), encoding],
            "ssl": login.tls or True,
            "server_hostname": login.server_name,
            "proxy": login.proxy,
            "allow_redirects": False,
        }

    async def _exchange(self, method: str, url: str, options: dict[str, Any]) -> Reply:
        try:
            async with self._session.request(method, URL(url, encoded=True), **options) as response:
                return await self._read(response)
        except _NETWORK_ERRORS as error:
            return _no_reply(error)

    async def _read(self, response: aiohttp.ClientResponse) -> Reply:
        return self._reply(response.status, await response.read(), response.headers.get("Retry-After", ""))

    def _reply(self, status: int, body: bytes, retry_after: str) -> Reply:
        if status == 401:
            self._rejected = True
        seconds = min(float(retry_after), _MAX_RETRY_AFTER_SECONDS) if retry_after.isdecimal() else 0
        return Reply(status, body, seconds)


def _no_reply(error: Exception) -> Reply:
    """Never quotes aiohttp's own messages, which may hold a proxy's password or our token."""
    if isinstance(error, NotConnectedError | aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return Reply(NOT_SENT, f"no connection ({_cause(error.__cause__ or error)})".encode())
    return Reply(NO_REPLY, _cause(error).encode())


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, ConnectionRefusedError):
        return "refused"
    if isinstance(error, ConnectionResetError | aiohttp.ClientPayloadError | aiohttp.ServerDisconnectedError):
        return "the connection was cut"
    return getattr(error, "strerror", None) or type(error).__name__


@contextlib.asynccontextmanager
async def connect(kubeconfig: str | None = None, context: str | None = None) -> AsyncIterator[Client]:
    """A client whose credentials stay fresh. Nothing is sent until it is used."""
    credentials = Credentials(kubeconfig, context)
    await credentials.refresh()
    async with aiohttp.ClientSession(
        # Callers bound their own concurrency, so that no request waits unseen for a connection.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=_TIMEOUT,
        read_bufsize=2**18,
    ) as session:
        client = Client(credentials, session)
        refresher = asyncio.create_task(client.keep_credentials_fresh())
        try:
            yield client
        finally:
            refresher.cancel()
            client.close()
