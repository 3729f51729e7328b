"""One timed run of one side."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.harness import courier
from benchmarks.harness.audit import audit
from benchmarks.harness.client import open_session, post, post_all
from benchmarks.harness.deployment import SPINE, Deployment
from benchmarks.harness.meter import Meter
from benchmarks.harness.observer import Observer, observing
from benchmarks.harness.peer import kube_scheduler
from benchmarks.harness.workloads import Workload, pod
from berth.hosting.racing import first_of
from berth.localstack.cluster import ControlPlane
from berth.localstack.kafka import Kafka
from berth.localstack.process import Process

Figures = dict[str, Any]

BERTH, PEER, FLOOR = SIDES = ("berth", "kube-scheduler", "floor")
# Steps from the floor towards Berth, which run only when they are named.
LEAN, WATCHED, LOGGED = COURIERS = ("lean", "watched", "logged")
STEADY_PODS_PER_SECOND = 50
_STEADY_SECONDS, _IDLE_SECONDS, _REST_SECONDS = 15, 10, 2
_PODS = "/api/v1/namespaces/default/pods"


@contextmanager
def _running(
    plane: ControlPlane, directory: Path, side: str, kafka: Kafka | None
) -> Iterator[tuple[float, Meter]]:
    """Starts a side's processes, and gives the time just before that."""
    servers, processes = [*plane.processes, *([kafka.process] if kafka else ())], list[Process]()
    if kafka is not None and side == BERTH:
        deployment = Deployment(directory, kafka.address, plane.kubeconfig)
        processes = [deployment.process(service) for service in SPINE]
    elif side == PEER:
        processes = [kube_scheduler(directory, plane.kubeconfig)]
    try:
        started = time.monotonic()
        yield started, Meter(servers, from_birth=[process.start() for process in processes])
    finally:
        for process in processes:
            process.kill()


async def throughput(
    plane: ControlPlane, directory: Path, side: str, kafka: Kafka | None, workload: Workload
) -> Figures:
    async def bind_blindly() -> None:
        if side == FLOOR:
            await _post_binds(session, workload)
        elif kafka is not None:
            await courier.bind_through_log(plane, workload, kafka.address)
        else:
            await (courier.bind if side == LEAN else courier.bind_and_watch)(plane, workload)
        await observer.until(lambda: len(observer.bound_at) == len(workload.pods), "the binds")

    blind = side not in (BERTH, PEER)
    async with open_session(plane.api) as session, observing(session) as observer:
        with _running(plane, directory, side, kafka) as (started, meter):
            work = bind_blindly() if blind else observer.until_finished(workload)
            await first_of(work, meter.run())
            binds = list(observer.bound_at.values())
            # A preemptor's bind is the last step of its work, and a scheduler may leave all binds to the end.
            began = observer.first_write if workload.victims else binds[0]
            used = {
                "cpu_seconds": meter.cpu_seconds(),
                "cpu_seconds_while_binding": meter.cpu_seconds_between(began, binds[-1]),
                "peak_mib": meter.peak_mib,
            }
    seconds = max(binds[-1] - began, 0.001)
    shares = [sum(name in observer.bound_at for name in gang) / len(gang) for gang in workload.gangs]
    gangs = {
        "gangs_started": shares.count(1),
        "gangs_in_part": sum(0 < share < 1 for share in shares),
        "gangs_per_second": round(shares.count(1) / seconds, 1),
    }
    return {
        "bound": len(binds),
        "pods_per_second": round(len(binds) / seconds, 1),
        **(gangs if shares else {}),
        "to_first_bind": round(binds[0] - started, 2),
        "to_last_bind": round(binds[-1] - started, 2),
        "to_last_write": round(observer.last_write - started, 2),
        "status_writes": observer.status_writes,
        "event_writes": observer.event_writes,
        **used,
        **({"problems": []} if blind else _audited(plane, workload, side)),
    }


def _audited(plane: ControlPlane, workload: Workload, side: str) -> Figures:
    """To evict more than is needed is wasteful but valid, so it is only counted."""
    found = audit(plane.api, gangs=side == BERTH)
    created = sum(item["kind"] == "Pod" for stage in workload.stages for item in stage)
    return {"evicted": created - found.bound - found.pending, "problems": found.problems[:20]}


async def _post_binds(session: aiohttp.ClientSession, workload: Workload) -> None:
    pods, nodes = ([item["metadata"]["name"] for item in items] for items in (workload.pods, workload.nodes))
    bindings = (
        (f"{_PODS}/{name}/binding", {"metadata": {"name": name}, "target": {"name": node}})
        for name, node in zip(pods, cycle(nodes))
    )
    await post_all(session, bindings)


async def latency(
    plane: ControlPlane, directory: Path, side: str, kafka: Kafka | None, scale: float
) -> Figures:
    """From sending a pod to seeing it bound, at a steady rate. Then the CPU that is used at rest."""
    share, figures = max(min(scale, 1), 0.1), Figures()

    async def work(meter: Meter) -> None:
        sent_at = await steady_load(
            session, observer, round(STEADY_PODS_PER_SECOND * _STEADY_SECONDS * share)
        )
        waits = [1000 * (observer.bound_at[name] - sent) for name, sent in sent_at.items()]
        await observer.until(lambda: observer.silence > _REST_SECONDS, "the Events")
        before, seconds = meter.cpu_seconds(), _IDLE_SECONDS * share
        await asyncio.sleep(seconds)
        idle = {
            name: round(100 * (used - before[name]) / seconds, 2)
            for name, used in meter.cpu_seconds().items()
        }
        cuts = statistics.quantiles(waits, n=100, method="inclusive")
        figures.update(
            bound=len(waits), p50_ms=round(cuts[49], 1), p99_ms=round(cuts[98], 1), idle_percent=idle
        )

    async with open_session(plane.api) as session, observing(session) as observer:
        with _running(plane, directory, side, kafka) as (_, meter):
            await first_of(work(meter), meter.run())
    return figures | {"problems": audit(plane.api).problems[:20]}


async def steady_load(session: aiohttp.ClientSession, observer: Observer, count: int) -> dict[str, float]:
    """When each pod was sent. None waits for the last, so a slow spell cannot hide by slowing the load."""
    await post(session, _PODS, pod("warm-up"))
    await observer.until(lambda: observer.bound_at, "the first bind")
    await asyncio.sleep(_REST_SECONDS)
    began, sent_at = time.monotonic(), {}
    async with asyncio.TaskGroup() as creations:
        for index in range(count):
            await asyncio.sleep(began + index / STEADY_PODS_PER_SECOND - time.monotonic())
            sent_at[name := f"steady-{index}"] = time.monotonic()
            creations.create_task(post(session, _PODS, pod(name)))
    await observer.until(lambda: sent_at.keys() <= observer.bound_at.keys(), "the binds")
    return sent_at
