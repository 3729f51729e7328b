"""Who may read the console, and the headers that keep a browser from running anything but its page."""

import hmac
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Middleware

from berth.hosting.context import Listen
from berth.model.addresses import is_loopback
from berth.model.errors import InputError

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def require_token_off_loopback(listen: Listen) -> None:
    if not listen.token and not is_loopback(listen.host):
        raise InputError(
            f"the console would be open to anyone who can reach {listen.host}: "
            "give it a token with --console-token-file or BERTH_CONSOLE_TOKEN"
        )


def refusal(status: int, message: str) -> web.Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == web.HTTPUnauthorized.status_code else None
    return web.json_response({"error": message}, status=status, headers=headers)


def guard(token: str | None) -> Middleware:
    """The page itself holds no data, so only the API wants the token."""

    @web.middleware
    async def check(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        # Another site can point its own name at 127.0.0.1, but cannot change the name that browsers send.
        if not token and not is_loopback(_host_name(request.headers.get("Host", ""))):
            return refusal(
                403, "without a token, the console answers only to localhost and loopback addresses"
            )
        if token and request.path.startswith("/api") and not _bears(request, token):
            return refusal(401, "this console wants its token, as Authorization: Bearer TOKEN")
        return await handler(request)

    return check


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _host_name(header: str) -> str:
    return header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]


def _bears(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    same = hmac.compare_digest(*(text.strip().encode(errors="surrogateescape") for text in (given, token)))
    return scheme.lower() == "bearer" and same
