"""A lean client of the API server: bytes in, bytes out, and a deadline on everything."""

import asyncio
import contextlib
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import aiohttp
import msgspec
import structlog
from yarl import URL

from berth import __version__
from berth.kube.calls import NO_REPLY, NOT_SENT, Call, Reply
from berth.kube.credentials import Credentials
from berth.model.errors import InputError, UnavailableError

REQUEST_SECONDS = 30
_CONNECT_SECONDS = 10
_REFRESH_SECONDS = 60
_MIN_REFRESH_SECONDS = 2
_MAX_RETRY_AFTER_SECONDS = 60
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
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
        self.server = credentials.server
        self._credentials = credentials
        self._session = session
        # Looked up once: aiohttp's trust_env would read the environment and ~/.netrc on every call.
        self._proxy = credentials.proxy or _environment_proxy(self.server)
        self._rejected = asyncio.Event()

    async def send(self, call: Call) -> Reply:
        url = self.server + call.path
        if call.writes:
            # The server gives up when we do, which bounds how late an unanswered write can land.
            url += f"{'&' if call.query else '?'}timeout={REQUEST_SECONDS}s"
        options = self._options()
        if call.body is not None:
            options["data"] = msgspec.json.encode(call.body)
            options["headers"]["Content-Type"] = (
                call.patch_type if call.verb == "patch" else "application/json"
            )
        return await self._exchange(_METHODS[call.verb], url, options)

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
        return str(reply.failure.get("gitVersion", "unknown"))

    async def keep_credentials_fresh(self) -> None:
        while True:
            await asyncio.sleep(_MIN_REFRESH_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._rejected.wait(), _REFRESH_SECONDS)
            self._rejected.clear()
            try:
                await asyncio.wait_for(self._credentials.refresh(), _REFRESH_SECONDS)
            except (InputError, TimeoutError) as error:
                log.warning("credentials not refreshed", cause=str(error) or "timed out")

    def _options(self) -> dict[str, Any]:
        credentials = self._credentials
        return {
            "headers": {"Authorization": credentials.authorization} if credentials.authorization else {},
            "ssl": credentials.tls,
            "server_hostname": credentials.server_name,
            "proxy": self._proxy,
            "allow_redirects": False,
        }

    async def _exchange(self, method: str, url: str, options: dict[str, Any]) -> Reply:
        try:
            async with self._session.request(method, URL(url, encoded=True), **options) as response:
                return await self._read(response)
        except _NETWORK_ERRORS as error:
            return _no_reply(error)

    async def _read(self, response: aiohttp.ClientResponse) -> Reply:
        body = await response.read()
        if response.status < 400:
            return Reply(response.status, body)
        if response.status == 401:
            self._rejected.set()
        wait = response.headers.get("Retry-After", "")
        return Reply(
            response.status, body, min(int(wait), _MAX_RETRY_AFTER_SECONDS) if wait.isdecimal() else 0
        )


def _no_reply(error: Exception) -> Reply:
    unsent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = str(error.certificate_error)
    elif isinstance(error, aiohttp.ClientConnectorError):
        cause = f"no connection ({error.os_error.strerror or type(error.os_error).__name__})"
    else:
        # Other errors quote the request's URL or headers, where a proxy's password or our token may be.
        cause = "timed out" if isinstance(error, TimeoutError) else type(error).__name__
    return Reply(NOT_SENT if unsent else NO_REPLY, cause.encode())


def _environment_proxy(server: str) -> str | None:
    url = URL(server)
    proxy = urllib.request.getproxies().get(url.scheme)
    if proxy is None or url.host in _LOOPBACK or urllib.request.proxy_bypass(url.host or ""):
        return None
    return proxy


@contextlib.asynccontextmanager
async def connect(kubeconfig: str | None = None, context: str | None = None) -> AsyncIterator[Client]:
    """A client whose credentials stay fresh. Nothing is sent until it is used."""
    credentials = Credentials(kubeconfig, context)
    await credentials.refresh()
    # Compressing a large list costs the server more than it saves on the same machine.
    encoding = "identity" if URL(credentials.server).host in _LOOPBACK else "gzip"
    async with aiohttp.ClientSession(
        # Callers bound their own concurrency, so that no request waits unseen for a connection.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={
            "User-Agent": f"berth/{__version__}",
            "Accept": "application/json",
            "Accept-Encoding": encoding,
        },
        timeout=_TIMEOUT,
        read_bufsize=2**18,
    ) as session:
        client = Client(credentials, session)
        refresher = asyncio.create_task(client.keep_credentials_fresh())
        try:
            yield client
        finally:
            refresher.cancel()
