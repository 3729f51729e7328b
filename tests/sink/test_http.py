"""The sink's answer to the failures of real HTTP."""

import asyncio

from aiohttp import web

from berth.kube import client as client_module
from berth.kube.client import connect
from berth.model.commands import Bind
from berth.sink.service import throttle
from tests.support.mock_api import mock_api
from tests.support.sinks import Bench, command


async def test_a_bind_survives_throttling_errors_a_cut_and_a_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(client_module, "REQUEST_SECONDS", 1)
    faults, pod = ["throttle", "error", "cut", "hang"], {"metadata": {"uid": "a"}, "spec": {}}

    async def handler(request):
        if not request.path.endswith("/binding"):
            return web.json_response(pod)
        fault = faults.pop(0)
        if fault == "cut":
            request.transport.abort()
        if fault == "hang":
            pod["spec"]["nodeName"] = (await request.json())["target"]["name"]
            await asyncio.sleep(60)
        return web.Response(status=429 if fault == "throttle" else 503, headers={"Retry-After": "soon"})

    async with (
        mock_api(tmp_path, handler) as kubeconfig,
        connect(kubeconfig) as client,
        Bench(client, limiter=throttle(200)).running() as sink,
    ):
        assert (await sink.apply(command(Bind, "a", node="n1"))).applied
    assert (faults, pod["spec"]) == ([], {"nodeName": "n1"})
