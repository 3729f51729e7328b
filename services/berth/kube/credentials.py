"""Where the API server is and how to prove who we are, kept up to date with the files that say so."""

import base64
import copy
import functools
import os
import ssl
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import structlog
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config, load_kube_config_from_dict
from yarl import URL

from berth.kube.exec_plugin import ExecPlugin, Issued
from berth.kube.kubeconfig import Cluster, Kubeconfig, Selection, User
from berth.kube.proxies import proxy_for
from berth.model.addresses import is_loopback
from berth.model.errors import InputError

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
# An auth-provider's token ends without any file changing.
_RENEW_SECONDS = 60

log = structlog.get_logger()


class Login(NamedTuple):
    """All that a request needs. It is replaced whole, so a token never goes to another's server."""

    server: str = ""
    server_name: str | None = None
    proxy: str | None = None
    tls: ssl.SSLContext | None = None
    headers: tuple[tuple[str, str], ...] = ()
    compress: bool = False


class Credentials:
    """A kubeconfig's context, or the pod's service account where there is no kubeconfig."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        named = kubeconfig or os.environ.get("KUBECONFIG")
        self._listed = named or "~/.kube/config"
        self._paths = [os.path.expanduser(path) for path in self._listed.split(os.pathsep) if path]
        self._context = context
        found = any(map(os.path.exists, self._paths))
        self._in_cluster = not (found or named or context) and "KUBERNETES_SERVICE_HOST" in os.environ
        if not found and not self._in_cluster:
            raise InputError(f"no kubeconfig at {self._listed}: pass --kubeconfig, or run `berth stack up`")
        self._selection: Selection | None = None
        self._plugin: ExecPlugin | None = None
        # The library keeps a renewed token in here.
        self._provider: dict[str, Any] | None = None
        self._config_stamps: object = None
        self._file_stamps: object = None
        self._renew_at = 0.0
        self.login = Login()

    async def refresh(self, rejected: bool = False) -> None:
        """Costs a few `stat` calls unless a file has changed, a token is due or the server has refused it."""
        try:
            selection = self._select()
            stamps = _stamps(selection.files)
            if rejected or stamps != self._file_stamps or time.time() >= self._renew_at:
                self.login = await self._log_in(selection, rejected)
                self._file_stamps = stamps
                self._renew_at = time.time() + _RENEW_SECONDS
                if self._plugin:
                    self._renew_at = min(self._renew_at, self._plugin.renew_at)
        except Exception as error:  # The library lets through whatever a malformed entry happens to raise.
            source = "the pod's service account" if self._in_cluster else f"kubeconfig {self._listed}"
            raise InputError(f"cannot use {source}: {_without_secrets(error)}") from None

    def _select(self) -> Selection:
        old, stamps = self._selection, _stamps(self._paths)
        if old and stamps == self._config_stamps:
            return old
        self._config_stamps = stamps
        try:
            new = _service_account() if self._in_cluster else self._from_files(old)
        except InputError as error:
            if old is None:
                raise
            log.warning("keeping the last good kubeconfig", cause=str(error))
            return old
        if new != old:
            self._selection, self._renew_at = new, 0
            self._provider = copy.deepcopy(new.user.auth_provider)
            self._plugin = None
            if new.user.plugin and _may_carry_credentials(URL(new.cluster.server)):
                self._plugin = ExecPlugin(new.user.plugin, new.cluster)
        return new

    def _from_files(self, old: Selection | None) -> Selection:
        kubeconfig = Kubeconfig([path for path in self._paths if os.path.exists(path)])
        new = kubeconfig.select(self._context)
        # `kubectl config use-context` must not move a running scheduler to another cluster.
        if old and new.name != old.name and new.cluster.server != old.cluster.server:
            return kubeconfig.select(old.name)
        return new

    async def _log_in(self, selection: Selection, rejected: bool) -> Login:
        cluster, user, address = selection.cluster, selection.user, URL(selection.cluster.server)
        if address.scheme not in ("http", "https") or not address.host or not address.port:
            raise InputError("its server is not an http or https URL")
        authority = _content(cluster.certificate_authority, cluster.certificate_authority_data)
        issued = await self._plugin.credential(authority, rejected) if self._plugin else Issued()
        headers = list(_impersonation(user))
        if _may_carry_credentials(address) and (
            authorization := await self._authorization(selection, issued)
        ):
            headers.append(("Authorization", authorization))
        if not all(value.isprintable() for _, value in headers):
            raise InputError("its token or a name under `as` holds a line break or another control character")
        pair = (issued.client_certificate_data.encode(), issued.client_key_data.encode())
        if user.has_certificate:
            pair = (
                _content(user.client_certificate, user.client_certificate_data),
                _content(user.client_key, user.client_key_data),
            )
        verify = not cluster.insecure_skip_tls_verify
        return Login(
            server=cluster.server,
            server_name=cluster.tls_server_name or None,
            proxy=proxy_for(address, cluster.proxy_url, os.environ),
            tls=_tls_context(authority, *pair, verify) if address.scheme == "https" else None,
            headers=tuple(headers),
            # Compressing a large list costs the server more than it saves on the same machine.
            compress=not (cluster.disable_compression or is_loopback(address.host)),
        )

    async def _authorization(self, selection: Selection, issued: Issued) -> str:
        user = selection.user
        given = {
            "tokenFile": user.token_file,
            "token": "" if os.path.exists(user.token_file) else user.token or issued.token,
            "username": user.username,
            "password": user.password,
            "auth-provider": self._provider,
        }
        config = {
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": {"server": selection.cluster.server}}],
            "users": [{"name": "only", "user": {key: value for key, value in given.items() if value}}],
        }
        settings = Configuration()
        await load_kube_config_from_dict(config, "only", settings)
        scheme, _, secret = settings.api_key.get("BearerToken", "").partition(" ")
        if user.token_file and not secret.strip():
            raise InputError(f"{user.token_file} is empty")
        return scheme and f"{scheme} {secret.strip()}"


def _service_account() -> Selection:
    settings, token, authority = Configuration(), f"{SERVICE_ACCOUNT}/token", f"{SERVICE_ACCOUNT}/ca.crt"
    load_incluster_config(settings, try_refresh_token=False, token_filename=token, cert_filename=authority)
    return Selection(
        "", Cluster(server=str(settings.host), certificate_authority=authority), User(token_file=token)
    )


def _may_carry_credentials(server: URL) -> bool:
    return server.scheme == "https" or is_loopback(server.host or "")


def _impersonation(user: User) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    yield from (("Impersonate-Group", group) for group in user.as_groups)
    for key, values in user.as_user_extra.items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)


def _stamps(paths: Iterable[str]) -> list[tuple[str, int, int, int]]:
    found = ((path, os.stat(path)) for path in paths if os.path.exists(path))
    return [(path, status.st_ino, status.st_ctime_ns, status.st_size) for path, status in found]


def _content(path: str, data: str) -> bytes:
    if not path:
        return base64.b64decode(data)
    # An empty authority would mean the system's, and a file is empty for a moment while it is rewritten.
    if not (content := Path(path).read_bytes()):
        raise InputError(f"{path} is empty")
    return content


# Connections are pooled by TLS context, so it is replaced only when a certificate has changed.
@functools.lru_cache(maxsize=4)
def _tls_context(authority: bytes, certificate: bytes, key: bytes, verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    # The authorities of many clusters lack the key identifiers that Python 3.13 began to insist on.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if certificate:
        with tempfile.NamedTemporaryFile() as file:
            file.write(certificate + b"\n" + key)
            file.flush()
            # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
            context.load_cert_chain(file.name, password="")
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _without_secrets(error: Exception) -> str:
    """The library's messages quote entries of the file, tokens included."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, ssl.SSLError):
        return f"a certificate or key is damaged, or they do not match ({error.reason or 'not PEM'})"
    if isinstance(error, TypeError | AttributeError | KeyError | AssertionError):
        return "it is not laid out as a kubeconfig"
    return str(error).partition("{")[0].rstrip("/ ")
