"""A light asynchronous client, so that the harness takes little CPU from what it measures."""

import asyncio
import ssl
from collections.abc import Iterable

import aiohttp
import msgspec

from benchmarks.harness.workloads import Workload
from berth.kube.calls import Json
from berth.localstack.api import Api, ApiError

_CONNECTIONS = 32


def open_session(api: Api) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        api.url,
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=api.authority)),
        headers={"Authorization": f"Bearer {api.token}", "Content-Type": "application/json"},
        timeout=aiohttp.ClientTimeout(total=None),
    )


async def post(session: aiohttp.ClientSession, path: str, body: Json) -> None:
    async with session.post(path, data=msgspec.json.encode(body)) as response:
        answer = await response.read()
        if not response.ok:
            raise ApiError(f"POST {path}", response.status, answer.decode())


async def post_all(session: aiohttp.ClientSession, requests: Iterable[tuple[str, Json]]) -> None:
    queue = iter(requests)

    async def work() -> None:
        for path, body in queue:
            await post(session, path, body)

    await asyncio.gather(*(work() for _ in range(_CONNECTIONS)))


async def create(api: Api, session: aiohttp.ClientSession, workload: Workload) -> None:
    for stage in workload.stages:
        await post_all(session, ((api.path(item["kind"]), item) for item in stage))
