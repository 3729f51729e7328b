"""Blind binds with more and more of the traffic that Berth's design calls for, and no decision.

It is one process, with Berth's client and codec. It keeps no state, retries nothing and writes no Events.
"""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from itertools import cycle

import msgspec

from benchmarks.harness.observer import STALL_SECONDS
from benchmarks.harness.workloads import Workload
from berth.bus.batching import Batcher
from berth.bus.connect import Location, open_log
from berth.bus.log import Log
from berth.bus.topics import EVENTS, commands_topic
from berth.hosting.racing import first_of
from berth.kube.calls import PODS, Call
from berth.kube.client import Client, connect
from berth.kube.decode.objects import decode_raw
from berth.localstack.cluster import ControlPlane
from berth.model.commands import Bind
from berth.model.events import Event, outcome_of, seen_event
from berth.model.rounds import SCHEDULER
from berth.sink.attempt import require
from berth.sink.dispatcher import SLOTS

# As the source does, it lets changes gather.
_BUNCH, _PAUSE_SECONDS = 100, 0.05
_READ_SECONDS = 5


class _Change(msgspec.Struct):
    object: msgspec.Raw


_decode_change = msgspec.json.Decoder(_Change).decode


async def bind(plane: ControlPlane, workload: Workload) -> None:
    async with connect(str(plane.kubeconfig)) as client:
        await _post(client, _binds(workload))


async def bind_and_watch(plane: ControlPlane, workload: Workload) -> None:
    async with connect(str(plane.kubeconfig)) as client:
        watch = _watch(client, await _version(client), lambda _: None)
        await first_of(watch, _post(client, _binds(workload)))


async def bind_through_log(plane: ControlPlane, workload: Workload, kafka: str) -> None:
    """Each `Bind` has crossed Kafka before the first is posted. Its `Outcome` and `PodSeen` then do."""
    location = Location(kafka=kafka, prefix=f"courier-{uuid.uuid4().hex[:10]}")
    async with connect(str(plane.kubeconfig)) as client, open_log(location, writes=True) as log:

        async def write(batch: Sequence[Event]) -> None:
            await log.append(EVENTS, batch)

        def seen(line: bytes) -> None:
            events.put(seen_event(decode_raw(PODS.kind, bytes(_decode_change(line).object))), urgent=False)

        events, binds, topic = Batcher(write), _binds(workload), commands_topic(SCHEDULER)
        await log.append(topic, binds)
        read = await _read(log, topic, len(binds))
        await first_of(
            _watch(client, await _version(client), seen),
            events.run(),
            _read(log, EVENTS, 2 * len(binds)),
            _post(client, read, lambda done: events.put(outcome_of(done, 0), urgent=False)),
        )


def _binds(workload: Workload) -> list[Bind]:
    pods, nodes = ([item["metadata"]["name"] for item in items] for items in (workload.pods, workload.nodes))
    return [
        Bind(id=name, at_ms=0, uid=name, namespace="default", name=name, node=node)
        for name, node in zip(pods, cycle(nodes))
    ]


async def _post(client: Client, binds: list[Bind], done: Callable[[Bind], None] = lambda _: None) -> None:
    queue = iter(binds)

    async def work() -> None:
        for each in queue:
            body = {"metadata": {"name": each.name}, "target": {"name": each.node}}
            require(await client.send(Call("create", PODS, each.namespace, each.name, "binding", body)))
            done(each)

    await asyncio.gather(*(work() for _ in range(SLOTS)))


async def _version(client: Client) -> str:
    listed = require(await client.send(Call("list", PODS, query=(("limit", "1"),))))
    return str(listed.json()["metadata"]["resourceVersion"])


async def _watch(client: Client, version: str, take: Callable[[bytes], None]) -> None:
    """The server drops a watch that falls behind in a burst, so it resumes where it was."""
    while True:
        rest, call = b"", Call("list", PODS, query=(("watch", "true"), ("resourceVersion", version)))
        async for chunk in client.stream(call, STALL_SECONDS):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                take(line)
            if lines:
                version = msgspec.json.decode(lines[-1])["object"]["metadata"]["resourceVersion"]
            if len(lines) < _BUNCH:
                await asyncio.sleep(_PAUSE_SECONDS)


async def _read(log: Log, topic: str, count: int) -> list[Bind]:
    """Returns the binds among so many records."""
    reader, binds = log.reader(topic, 0), list[Bind]()
    try:
        while reader.position < count:
            binds += (record for _, record in await reader.read(_READ_SECONDS) if isinstance(record, Bind))
        return binds
    finally:
        await reader.close()
