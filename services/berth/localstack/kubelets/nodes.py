"""Adopts every node: makes it Ready unless it says otherwise, and gives it a port for its usage."""

import asyncio
import ssl
from collections.abc import Callable

import structlog
from aiohttp import web

from berth.kube.calls import NODES, Call, Json, dig
from berth.kube.client import Client
from berth.localstack.kubelets.controller import Controller
from berth.localstack.kubelets.manifests import ready_status, timestamp
from berth.localstack.ports import LOOPBACK
from berth.localstack.tools import KUBERNETES_VERSION

_RUNTIME = "simulated://berth"

log = structlog.get_logger()


class Nodes(Controller):
    def __init__(self, client: Client, tls: ssl.SSLContext, summary_of: Callable[[Json], Json]) -> None:
        super().__init__(client, NODES)
        self._tls = tls
        self._summary_of = summary_of
        self._servers: dict[str, asyncio.Server] = {}
        self.listeners.append(self._close_if_gone)

    async def reconcile(self, manifest: Json) -> None:
        name = manifest["metadata"]["name"]
        status: Json = {}
        if ready_status(manifest) is None:
            ready = {
                "type": "Ready",
                "status": "True",
                "reason": "KubeletReady",
                "lastTransitionTime": timestamp(),
            }
            status["conditions"] = [*(dig(manifest, "status", "conditions") or ()), ready]
        if not _served_by_another(manifest) and (port := await self._listen(name)) != _port(manifest):
            status["addresses"] = [{"type": "InternalIP", "address": LOOPBACK}]
            status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": port}}
            status["nodeInfo"] = {
                "kubeletVersion": f"v{KUBERNETES_VERSION}",
                "containerRuntimeVersion": _RUNTIME,
            }
        if status:
            version = {"resourceVersion": manifest["metadata"]["resourceVersion"]}
            await self.send(Call("patch", NODES, "", name, "status", {"metadata": version, "status": status}))

    async def _listen(self, name: str) -> int:
        async def answer(request: web.BaseRequest) -> web.Response:
            node = self.get(("", name))
            if node is None or request.path != "/stats/summary":
                raise web.HTTPNotFound
            return web.json_response(self._summary_of(node))

        if name not in self._servers:
            try:
                loop = asyncio.get_running_loop()
                self._servers[name] = await loop.create_server(web.Server(answer), LOOPBACK, 0, ssl=self._tls)
            except OSError as error:
                log.warning("no port for the node's usage", node=name, cause=str(error))
                return 0
        return int(self._servers[name].sockets[0].getsockname()[1])

    def _close_if_gone(self, node: Json, present: bool) -> None:
        if not present and (server := self._servers.pop(node["metadata"]["name"], None)):
            server.close()


def _port(node: Json) -> int:
    return int(dig(node, "status", "daemonEndpoints", "kubeletEndpoint", "Port") or 0)


def _served_by_another(node: Json) -> bool:
    """Whether it names a kubelet on this machine. An address copied from a real cluster is replaced."""
    local = any(entry["address"] == LOOPBACK for entry in dig(node, "status", "addresses") or ())
    return (
        local and _port(node) > 0 and dig(node, "status", "nodeInfo", "containerRuntimeVersion") != _RUNTIME
    )
