"""Where the API server is and how to prove who we are, as kubernetes-asyncio works it out."""

import importlib
import importlib.util
import os
import ssl
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml
from yarl import URL

from berth.model.errors import InputError

_LIBRARY = "kubernetes_asyncio"


@cache
def _library() -> tuple[ModuleType, Any]:
    """The library's `config` package and its `Configuration` class, without its generated client.

    Importing the package itself loads some 800 model and API modules, which would be most of a service's
    start-up time. So the two packages above `config` stand empty during the import, and are forgotten
    afterwards: whoever imports the library later gets all of it.
    """
    if _LIBRARY in sys.modules:
        return importlib.import_module(f"{_LIBRARY}.config"), sys.modules[f"{_LIBRARY}.client"].Configuration
    try:
        _stand_in(_LIBRARY)
        client = _stand_in(f"{_LIBRARY}.client")
        configuration = importlib.import_module(f"{_LIBRARY}.client.configuration").Configuration
        vars(client).update(Configuration=configuration, ApiClient=object)
        return importlib.import_module(f"{_LIBRARY}.config"), configuration
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == _LIBRARY]:
            del sys.modules[name]


def _stand_in(name: str) -> ModuleType:
    spec = importlib.util.find_spec(name)
    if spec is None:
        raise ModuleNotFoundError(name)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    return sys.modules[name]


class Credentials:
    """A kubeconfig's context, or the pod's service account where there is no kubeconfig."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        self._context = context
        self._loader: Any = None
        self._tls_files: list[bytes] | None = None
        found = any(os.path.exists(os.path.expanduser(path)) for path in self._paths.split(os.pathsep))
        self._in_cluster = not (found or kubeconfig or context) and "KUBERNETES_SERVICE_HOST" in os.environ
        if not found and not self._in_cluster:
            raise InputError(f"no kubeconfig at {self._paths}: pass --kubeconfig, or run `berth stack up`")
        self.server = ""
        self.server_name: str | None = None
        self.proxy: str | None = None
        self.authorization = ""
        self.tls: ssl.SSLContext | None = None

    async def refresh(self) -> None:
        """Reads token files again, and runs an exec plugin whose token is about to expire."""
        library, configuration = _library()
        settings = configuration()
        try:
            if self._in_cluster:
                library.load_incluster_config(settings, try_refresh_token=False)
            elif self._loader is None:
                self._loader = await library.load_kube_config(self._paths, self._context, settings, False)
            else:
                await self._loader.load_and_set(settings)
            self._adopt(settings)
        except Exception as error:  # The loader lets through whatever a malformed file happens to raise.
            source = "the pod's service account" if self._in_cluster else f"kubeconfig {self._paths}"
            raise InputError(f"cannot use {source}: {_without_secrets(error)}") from None

    def _adopt(self, settings: Any) -> None:
        authorization = settings.api_key.get("BearerToken", "").strip()
        if not authorization.isprintable():
            raise ValueError("its token holds a line break or another control character")
        address = URL(settings.host)
        if address.scheme not in ("http", "https") or not address.host or not address.port:
            raise ValueError("its server is not an http or https URL")
        self.server = settings.host
        self.server_name = settings.tls_server_name
        self.proxy = settings.proxy
        self.authorization = authorization
        paths = (settings.ssl_ca_cert, settings.cert_file, settings.key_file)
        files = [Path(path).read_bytes() for path in paths if path]
        # Connections are pooled by TLS context, so it is replaced only when a certificate has changed.
        if files != self._tls_files and self.server.startswith("https"):
            self.tls = _tls_context(settings)
            self._tls_files = files


def _tls_context(settings: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # The authorities of many clusters lack the key identifiers that Python 3.13 began to insist on.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    if not settings.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _without_secrets(error: Exception) -> str:
    """The loader's messages quote entries of the file, tokens included, and PyYAML's quote its lines."""
    if isinstance(error, yaml.YAMLError):
        mark = getattr(error, "problem_mark", None)
        return f"it is not valid YAML (line {mark.line + 1})" if mark else "it is not valid YAML"
    if isinstance(error, TypeError | AttributeError | KeyError | AssertionError):
        return "it is not laid out as a kubeconfig"
    return str(error).partition("{")[0].rstrip("/ ")
