"""Kubeconfig files, merged and checked by kubectl's rules."""

import os
import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from berth.config.text import parse_documents, read_text
from berth.model.errors import InputError

_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


class _Camel(msgspec.Struct, frozen=True, rename="camel"):
    pass


class _Kebab(msgspec.Struct, frozen=True, rename="kebab"):
    pass


class _Variable(_Camel, frozen=True):
    name: str
    value: str = ""


class _Extension(_Camel, frozen=True):
    name: str = ""
    extension: Any = None


class Exec(_Camel, frozen=True):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class Cluster(_Kebab, frozen=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[_Extension, ...] = ()

    @property
    def exec_config(self) -> Any:
        return next((each.extension for each in self.extensions if each.name == _EXEC_EXTENSION), None)


class User(_Kebab, frozen=True):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    auth_provider: dict[str, Any] | None = None
    exec: Exec | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)

    @property
    def plugin(self) -> Exec | None:
        """A credential that is written down wins over the plugin."""
        return None if self.token or self.token_file or self.username or self.has_certificate else self.exec


class _Context(_Kebab, frozen=True):
    cluster: str = ""
    user: str = ""


class _Entry(_Kebab, frozen=True):
    name: str = ""
    cluster: Cluster | None = None
    user: User | None = None
    context: _Context | None = None


class _File(_Kebab, frozen=True):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


class Selection(msgspec.Struct, frozen=True):
    """One context, with every path made absolute."""

    name: str
    cluster: Cluster
    user: User

    @property
    def files(self) -> list[str]:
        user = self.user
        paths = (
            self.cluster.certificate_authority,
            user.client_certificate,
            user.client_key,
            user.token_file,
        )
        return [path for path in paths if path]


class Kubeconfig:
    """The first file to set the current context, or to name an entry, decides it whole."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._files = [(os.path.dirname(os.path.abspath(path)), _read(path)) for path in paths]

    @property
    def empty(self) -> bool:
        return all(file == _File() for _, file in self._files)

    def select(self, name: str | None) -> Selection:
        if self.empty:
            raise InputError("it is empty, or not laid out as a kubeconfig")
        name = name or next((file.current_context for _, file in self._files if file.current_context), "")
        if not name:
            raise InputError("it sets no current-context: pass --context")
        _, context = self._find("context", name)
        user = _user_at(*self._find("user", context.user)) if context.user else User()
        cluster = _cluster_at(*self._find("cluster", context.cluster))
        _check(cluster, user)
        return Selection(name, cluster, user)

    def _find(self, kind: str, name: str) -> tuple[str, Any]:
        for directory, file in self._files:
            for entry in getattr(file, f"{kind}s"):
                if entry.name == name:
                    if getattr(entry, kind) is None:
                        raise InputError(f"the entry {name} of {kind}s lacks the key {kind}")
                    return directory, getattr(entry, kind)
        raise InputError(f"no {kind} has the name {name}" if name else f"the context names no {kind}")


def _read(path: str) -> _File:
    text = read_text(os.path.abspath(path))
    try:
        document = next(parse_documents(text, ""), None)
    except InputError as error:
        # The parser's own words may quote a token.
        line = re.match(r":(\d+)", str(error))
        raise InputError(f"{path} is not valid YAML" + (f" (line {line[1]})" if line else "")) from None
    try:
        file = msgspec.convert(_without_nulls(document.value) if document else {}, _File)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not laid out as a kubeconfig: {error}") from None
    for entries in (file.clusters, file.users, file.contexts):
        names = [entry.name for entry in entries]
        if len(set(names)) < len(names):
            raise InputError(f"{path} has two entries with the name {max(names, key=names.count)}")
    return file


def _without_nulls(value: Any) -> Any:
    """kubectl itself writes `env: null`. What is under `extension` is a plugin's to read."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if item is not None}
        return {key: item if key == "extension" else _without_nulls(item) for key, item in kept.items()}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _absolute(directory: str, path: str) -> str:
    return path and os.path.normpath(os.path.join(directory, path))


def _cluster_at(directory: str, cluster: Cluster) -> Cluster:
    authority = _absolute(directory, cluster.certificate_authority)
    return replace(cluster, server=cluster.server.rstrip("/"), certificate_authority=authority)


def _user_at(directory: str, user: User) -> User:
    plugin = user.exec
    # A bare name is looked up on the PATH.
    if plugin and os.sep in plugin.command:
        plugin = replace(plugin, command=_absolute(directory, plugin.command))
    return replace(
        user,
        exec=plugin,
        token_file=_absolute(directory, user.token_file),
        client_certificate=_absolute(directory, user.client_certificate),
        client_key=_absolute(directory, user.client_key),
    )


def _check(cluster: Cluster, user: User) -> None:
    authority = cluster.certificate_authority or cluster.certificate_authority_data
    for first, second, both in (
        (
            "certificate-authority",
            "its -data",
            cluster.certificate_authority and cluster.certificate_authority_data,
        ),
        ("client-certificate", "its -data", user.client_certificate and user.client_certificate_data),
        ("client-key", "its -data", user.has_certificate and user.client_key and user.client_key_data),
        ("an authority", "insecure-skip-tls-verify", authority and cluster.insecure_skip_tls_verify),
        ("a token", "a username", (user.token or user.token_file) and (user.username or user.password)),
        ("exec", "auth-provider", user.exec and user.auth_provider),
    ):
        if both:
            raise InputError(f"it gives both {first} and {second}; keep one")
    if user.has_certificate and not (user.client_key or user.client_key_data):
        raise InputError("it gives a client-certificate and no client-key")
    if (user.as_uid or user.as_groups or user.as_user_extra) and not user.as_user:
        raise InputError("as-uid, as-groups and as-user-extra need a user under `as`")
    if user.auth_provider and user.auth_provider.get("name") not in ("oidc", "gcp"):
        raise InputError("its auth-provider is neither oidc nor gcp; use an exec plugin")
