"""The source against a mock API server that fails, garbles and reports pressure on cue."""

import asyncio
import json

from aiohttp import web

from berth.config.settings import Config, Eviction
from berth.model.events import ListEnded, ListStarted, UsageSampled
from berth.model.nodes import Node
from berth.source import usage
from tests.support.manifests import node
from tests.support.mock_api import mock_api
from tests.support.sources import running_source
from tests.support.waiting import eventually

MI = 2**20


def page(items, version="1", token=""):
    return web.json_response({"metadata": {"resourceVersion": version, "continue": token}, "items": items})


def line(kind, item):
    return json.dumps({"type": kind, "object": item}).encode() + b"\n"


def stored(name, version="1", **options):
    manifest = node(name, **options)
    manifest["metadata"] |= {"uid": name, "resourceVersion": version}
    return manifest


def serving(nodes):
    """Every other kind is empty and quiet."""

    async def handler(request):
        reply = await nodes(request) if request.path.startswith("/api/v1/nodes") else None
        if reply is None and "watch" in request.query:
            await web.StreamResponse().prepare(request)
            await asyncio.Event().wait()
        return page([]) if reply is None else reply

    return handler


def kinds(source, marker):
    return {event.kind for event in source.events(marker)}


def marks(source):
    return [type(event) for event in source.events(ListStarted | ListEnded) if event.kind == "Node"]


async def test_a_list_outlasts_throttling_errors_an_expired_page_and_a_malformed_node(tmp_path):
    replies = [
        web.Response(status=429),
        page([stored("a")], token="t1"),
        web.Response(status=410),
        page([stored("a"), stored("bad", cpu="lots")], token="t2"),
        web.Response(status=503),
        page([stored("b")]),
    ]
    tokens = []

    async def nodes(request):
        if "watch" not in request.query:
            tokens.append(request.query["continue"])
            return replies.pop(0)
        return None

    async with mock_api(tmp_path, serving(nodes)) as kubeconfig, running_source(kubeconfig) as source:
        await source.ready()
        await eventually(lambda: ListEnded in marks(source))
        assert [seen.name for seen in source.items(Node)] == ["a", "a", "b"]
        assert marks(source) == [ListStarted, ListStarted, ListEnded]
        assert (
            source.context.metrics.registry.get_sample_value("berth_source_malformed_total", {"kind": "Node"})
            == 1
        )
    assert tokens == ["", "", "t1", "", "t2", "t2"]


async def test_a_watch_resumes_from_bookmarks_and_whole_lines_and_lists_again_after_410_or_rubbish(tmp_path):
    added = line("ADDED", stored("a", "7"))
    streams = [
        [line("BOOKMARK", {"metadata": {"resourceVersion": "5"}})],
        [added[:20], added[20:], line("ADDED", stored("cut", "8"))[:30]],
        [line("ERROR", {"kind": "Status", "code": 410})],
        [b"<html>\n"],
    ]
    versions = []

    async def nodes(request):
        if "watch" not in request.query or not streams:
            return None
        versions.append(request.query["resourceVersion"])
        response = web.StreamResponse()
        await response.prepare(request)
        for chunk in streams.pop(0):
            await response.write(chunk)
            await asyncio.sleep(0.02)
        return response

    async with mock_api(tmp_path, serving(nodes)) as kubeconfig, running_source(kubeconfig) as source:
        await eventually(lambda: marks(source).count(ListEnded) == 3)
        await source.ready()
        assert [seen.name for seen in source.items(Node)] == ["a"]
    assert versions == ["1", "5", "7", "1"]


async def test_a_forbidden_kind_is_named_and_its_list_is_never_declared_empty(tmp_path):
    async def nodes(request):
        return web.json_response({"message": "nodes is forbidden"}, status=403)

    async with mock_api(tmp_path, serving(nodes)) as kubeconfig, running_source(kubeconfig) as source:
        await eventually(lambda: "Node" in source.context.trouble and "Pod" in kinds(source, ListEnded))
        await eventually(lambda: kinds(source, ListEnded) == kinds(source, ListStarted))
        assert (source.context.trouble, marks(source)) == (
            "cannot follow Node: HTTP 403: nodes is forbidden",
            [],
        )


def summary(available):
    memory = {"availableBytes": available * MI, "workingSetBytes": MI, "time": "2999-01-01T00:00:00Z"}
    return web.json_response({"node": {"memory": memory}, "pods": [{"podRef": {"uid": "hog"}}]})


async def test_only_pressure_and_the_first_healthy_sample_after_it_or_after_a_start_are_published(tmp_path):
    eviction = Eviction(
        hard={"memory.available": "500Mi"}, minimum_reclaim={"memory.available": "100Mi"}, poll_seconds=0.01
    )
    readings = [900, 901, 550, 400, "error", "rubbish", 551, 700, 552, 902]

    async def nodes(request):
        if not request.path.endswith("/proxy/stats/summary"):
            return None if "watch" in request.query else page([stored("a")])
        reading = readings.pop(0) if readings else 903
        return (
            summary(reading)
            if isinstance(reading, int)
            else web.Response(status=500 if reading == "error" else 200)
        )

    async with (
        mock_api(tmp_path, serving(nodes)) as kubeconfig,
        running_source(kubeconfig, Config(eviction=eviction)) as source,
    ):
        await eventually(lambda: not readings)
        source.context.stop.set()
        await source.task
        samples = source.events(UsageSampled)
    published = [(event.usage.readings[0].available // MI, len(event.usage.pods)) for event in samples]
    assert published == [(900, 0), (400, 1), (551, 1), (700, 0)]
    assert all(event.usage.taken_ms <= event.at_ms for event in samples)


async def test_polling_is_concurrent_but_bounded(tmp_path):
    polling, counts = set(), []

    async def nodes(request):
        if not request.path.endswith("/summary"):
            return None if "watch" in request.query else page([stored(f"n{index}") for index in range(100)])
        polling.add(request.path)
        counts.append(len(polling))
        await asyncio.sleep(0.2)
        polling.remove(request.path)
        return summary(900)

    config = Config(eviction=Eviction(hard={"memory.available": "500Mi"}, poll_seconds=0.1))
    async with mock_api(tmp_path, serving(nodes)) as kubeconfig, running_source(kubeconfig, config) as source:
        await eventually(lambda: len(source.events(UsageSampled)) == 100)
    assert 1 < max(counts) <= usage.CONCURRENCY
