"""Runs a kubeconfig's exec plugin as kubectl does.

kubernetes-asyncio's own runner passes no cluster information, drops a certificate that comes with a token,
and leaves a plugin running when we give up on it.
"""

import asyncio
import base64
import contextlib
import math
import os
import signal
import time
from datetime import datetime
from subprocess import DEVNULL, PIPE
from typing import Any

import msgspec

from berth.kube.kubeconfig import Cluster, Exec
from berth.model.errors import InputError

_RUN_SECONDS = 60
# Renewing early means that no call waits for the plugin, or goes out with an expired token.
_SHARE_OF_LIFETIME = 0.75


class Issued(msgspec.Struct, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Output(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


class ExecPlugin:
    def __init__(self, settings: Exec, cluster: Cluster) -> None:
        self._settings = settings
        self._cluster = cluster
        self._issued = Issued()
        self.renew_at = 0.0

    async def credential(self, authority: bytes, rejected: bool) -> Issued:
        """The last one, until it nears its end or the server rejects it."""
        if rejected or time.time() >= self.renew_at:
            self._issued = self._parse(await self._run(authority))
            now, expiry = time.time(), self._issued.expiration_timestamp
            self.renew_at = now + _SHARE_OF_LIFETIME * (expiry.timestamp() - now) if expiry else math.inf
        return self._issued

    async def _run(self, authority: bytes) -> bytes:
        settings = self._settings
        if settings.interactive_mode == "Always":
            raise self._failure("needs a terminal (interactiveMode: Always), and a service has none")
        env = os.environ | {variable.name: variable.value for variable in settings.env}
        env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(self._request(authority)).decode()
        try:
            process = await asyncio.create_subprocess_exec(
                *(settings.command, *settings.args),
                env=env,
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise self._failure(f"cannot be run ({error.strerror}). {settings.install_hint}") from None
        try:
            output, complaint = await asyncio.wait_for(process.communicate(), _RUN_SECONDS)
        except TimeoutError:
            raise self._failure(f"did not finish within {_RUN_SECONDS} s") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            raise self._failure(
                f"exited with {process.returncode}. {complaint[-400:].decode(errors='replace')}"
            )
        return output

    def _request(self, authority: bytes) -> dict[str, Any]:
        spec: dict[str, Any] = {"interactive": False}
        if self._settings.provide_cluster_info:
            cluster = self._cluster
            given = {
                "server": cluster.server,
                "tls-server-name": cluster.tls_server_name,
                "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
                "certificate-authority-data": base64.b64encode(authority).decode(),
                "proxy-url": cluster.proxy_url,
                "disable-compression": cluster.disable_compression,
            }
            spec["cluster"] = {key: value for key, value in given.items() if value}
            spec["cluster"]["config"] = cluster.exec_config
        return {"kind": "ExecCredential", "apiVersion": self._settings.api_version, "spec": spec}

    def _parse(self, output: bytes) -> Issued:
        try:
            answer = msgspec.json.decode(output, type=_Output)
        except msgspec.DecodeError as error:
            raise self._failure(f"printed no ExecCredential: {error}") from None
        issued = answer.status
        if answer.api_version != self._settings.api_version:
            raise self._failure(f"answered in {answer.api_version}, not {self._settings.api_version}")
        if bool(issued.client_certificate_data) != bool(issued.client_key_data):
            raise self._failure("gave only one of a certificate and its key")
        if not (issued.token or issued.client_key_data):
            raise self._failure("gave neither a token nor a certificate")
        return issued

    def _failure(self, what: str) -> InputError:
        return InputError(f"the exec plugin {self._settings.command} {' '.join(what.split())}")
