"""Opens connections to brokers, each with the certificates and secrets as their files hold them just then."""

import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import structlog
from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.helpers import create_ssl_context

from berth.bus.kafka.tokens import TokenEndpoint
from berth.bus.location import OAUTHBEARER, Security, read_secret_file
from berth.model.errors import BerthError, InputError

CLOSED = (
    "it closed the connection. Check that it is a broker, whether it wants TLS or SASL, "
    "and that it trusts any client certificate"
)
_IDLE_MS = 540_000
_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")


class _Bearer(OAuthAuthenticator, AbstractTokenProvider):  # type: ignore[misc]
    """aiokafka takes the broker's refusal of a token for consent, and so never hears the reason."""

    def __init__(self, token: str) -> None:
        super().__init__(sasl_oauth_token_provider=self)
        self._token = token

    async def token(self) -> str:
        return self._token

    async def step(self, payload: bytes | None) -> Any:
        if payload:
            raise errors.SaslAuthenticationFailed(payload.decode(errors="replace"))
        return await super().step(payload)


class Connection(AIOKafkaConnection):  # type: ignore[misc]
    def authenticator_oauth(self) -> Any:
        return self._sasl_oauth_token_provider

    def close(self, reason: Any = None, exc: BaseException | None = None) -> Any:
        """Closing politely waits for the broker, which may be silent, or may be holding a fetch open."""
        if self._writer is not None:
            self._writer.transport.abort()
        return super().close(reason, exc)


class Login:
    """Shared by every client of a process, on whichever thread."""

    def __init__(self, security: Security) -> None:
        self._security = security
        # Why the latest login failed, or empty if it did not.
        self.refusal = ""
        self._oauth = security.sasl_mechanism == OAUTHBEARER
        self._sasl = self._oauth or security.username is not None
        self._tls_files = [*filter(None, (security.ca_file, security.cert_file, security.key_file))]
        self._tls_content = self._read_tls_files()
        self._tls = self._load_tls() if security.tls or security.ca_file or security.cert_file else None
        self._tokens = None
        _check(security)
        if security.token_url and security.username:
            self._tokens = TokenEndpoint(
                security.token_url, security.username, security.token_scope, security.ca_file
            )
        if self._sasl:
            self._secret()

    async def connect(
        self, host: str, port: int, timeout_ms: int, on_close: Callable[..., None]
    ) -> Connection:
        """Fails with a `KafkaConnectionError` that says why in plain words."""
        try:
            connection = Connection(
                host,
                port,
                client_id="berth",
                request_timeout_ms=timeout_ms,
                max_idle_ms=_IDLE_MS,
                **await self._options(),
            )
            await connection.connect()
        # A SCRAM exchange that goes wrong fails with a bare ValueError.
        except (BerthError, errors.KafkaError, OSError, EOFError, ValueError) as error:
            raise errors.KafkaConnectionError(self._explain(error)) from None
        connection._on_close_cb = on_close
        self.refusal = ""
        return connection

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, errors.KafkaConnectionError) and error.__cause__:
            error = error.__cause__
        if isinstance(error, ConnectionRefusedError):
            return "connection refused. Check --kafka, or start a broker with `berth stack up`"
        if isinstance(error, TimeoutError):
            return "no answer in time"
        if isinstance(error, errors.KafkaConnectionError | ConnectionError | EOFError):
            return CLOSED
        if isinstance(error, errors.UnsupportedSaslMechanismError):
            self.refusal = f"it refused the login: it does not offer {self._security.sasl_mechanism}"
        elif isinstance(error, errors.IllegalSaslStateError):
            self.refusal = "it refused the login: it does not use SASL on this port"
        elif isinstance(error, errors.SaslAuthenticationFailed):
            self.refusal = f"it refused the login: {error.args[0]}"
            if self._tokens is not None:
                self._tokens.forget()
        elif isinstance(error, BerthError | ssl.SSLError | ValueError):
            self.refusal = str(error)
        else:
            return str(error) or type(error).__name__
        return self.refusal

    async def _options(self) -> dict[str, Any]:
        protocol = "PLAINTEXT" if self._tls is None else "SSL"
        options = {"security_protocol": protocol, "ssl_context": self._tls and self._current_tls()}
        if not self._sasl:
            return options
        options |= {"security_protocol": f"SASL_{protocol}", "sasl_mechanism": self._security.sasl_mechanism}
        secret = self._secret()
        if not self._oauth:
            return options | {"sasl_plain_username": self._security.username, "sasl_plain_password": secret}
        token = (secret if self._tokens is None else await self._tokens.token(secret)).strip()
        if not _TOKEN.fullmatch(token):
            raise InputError(f"{self._security.token_file or 'the token endpoint'} gave no bearer token")
        return options | {"sasl_oauth_token_provider": _Bearer(token)}

    def _secret(self) -> str:
        path = self._security.token_file or self._security.password_file
        return read_secret_file(path) if path else self._security.password or ""

    def _current_tls(self) -> Any:
        content = self._read_tls_files()
        if content != self._tls_content:
            self._tls_content = content
            try:
                self._tls = self._load_tls()
            except InputError as error:
                # As when a certificate has been replaced, and its key not yet.
                structlog.get_logger().warning("keeping Kafka's old TLS files", cause=str(error))
        return self._tls

    def _read_tls_files(self) -> list[bytes]:
        try:
            return [Path(file).read_bytes() for file in self._tls_files]
        except OSError:
            return []

    def _load_tls(self) -> Any:
        security = self._security
        try:
            # Without a password, an encrypted key would prompt on the terminal.
            return create_ssl_context(
                cafile=security.ca_file, certfile=security.cert_file, keyfile=security.key_file, password=""
            )
        except OSError as error:
            raise InputError(
                f"cannot load Kafka's TLS files ({', '.join(self._tls_files)}): {error}"
            ) from None


def _check(security: Security) -> None:
    if security.sasl_mechanism != OAUTHBEARER:
        if security.token_file or security.token_url or security.token_scope:
            raise InputError(f"a Kafka token needs --kafka-sasl-mechanism {OAUTHBEARER}")
    elif bool(security.token_file) == bool(security.token_url):
        raise InputError(f"{OAUTHBEARER} needs either --kafka-token-file or --kafka-token-url")
    elif security.token_file:
        if security.token_scope:
            raise InputError("--kafka-token-scope goes with --kafka-token-url, not with a token file")
        return
    elif not security.username:
        raise InputError("--kafka-token-url needs the client's id: set --kafka-username")
    if security.username is not None and security.password is None and not security.password_file:
        raise InputError("a Kafka user needs a password: set BERTH_KAFKA_PASSWORD or --kafka-password-file")
