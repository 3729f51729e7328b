"""Gets OAuth access tokens with a client's credentials (RFC 6749, section 4.4)."""

import base64
import ssl
import time
from typing import NamedTuple
from urllib.parse import quote_plus, urlsplit

import msgspec

from berth.model.errors import InputError, UnavailableError

_REQUEST_SECONDS = 5
_REPLY_BYTES = 1024 * 1024
# A token is used for this share of its life, so that none expires on its way to the broker.
_USED_FOR = 0.75


class _Reply(msgspec.Struct):
    access_token: str = ""
    expires_in: float = 60
    error: str = ""
    error_description: str = ""


class _Token(NamedTuple):
    text: str
    until: float


class TokenEndpoint:
    """Several threads may use it. At worst each fetches a token of its own."""

    def __init__(self, url: str, client_id: str, scope: str | None, ca_file: str | None) -> None:
        try:
            parts = urlsplit(url)
            sound = parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc
            sound = sound and parts.port != 0
        except ValueError:
            sound = False
        if not sound:
            raise InputError("--kafka-token-url must be an http or https URL with no user or password in it")
        self._url = url
        self._name = f"the token endpoint {parts.scheme}://{parts.netloc}{parts.path}"
        self._client_id = client_id
        self._form = {"grant_type": "client_credentials", **({"scope": scope} if scope else {})}
        self._ca_file = ca_file
        self._token: _Token | None = None

    def forget(self) -> None:
        self._token = None

    async def token(self, secret: str) -> str:
        token = self._token
        if token is None or time.monotonic() >= token.until:
            asked = time.monotonic()
            reply = await self._fetch(secret)
            token = self._token = _Token(reply.access_token, asked + _USED_FOR * reply.expires_in)
        return token.text

    async def _fetch(self, secret: str) -> _Reply:
        import aiohttp

        pair = base64.b64encode(f"{quote_plus(self._client_id)}:{quote_plus(secret)}".encode()).decode()
        headers = {"Authorization": f"Basic {pair}", "Accept": "application/json"}
        try:
            tls = ssl.create_default_context()
            if self._ca_file:
                tls.load_verify_locations(self._ca_file)
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_REQUEST_SECONDS)) as session,
                session.post(
                    self._url, data=self._form, headers=headers, ssl=tls, allow_redirects=False
                ) as response,
            ):
                body = b""
                while len(body) < _REPLY_BYTES and (more := await response.content.readany()):
                    body += more
        except (aiohttp.ClientError, OSError) as error:
            raise UnavailableError(
                f"cannot reach {self._name}: {str(error) or 'no answer in time'}"
            ) from None
        try:
            reply = msgspec.json.decode(body, type=_Reply, strict=False)
        except (msgspec.DecodeError, UnicodeError):
            reply = _Reply()
        if response.status != 200 or not reply.access_token:
            reason = ": ".join(filter(None, (reply.error, reply.error_description)))[:300]
            raise UnavailableError(f"{self._name} answered {response.status} with {reason or 'no token'}")
        return reply
