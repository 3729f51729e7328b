"""One topic is deleted, while Berth runs or while it is down. A new one of its name must fool nobody."""

import asyncio
from contextlib import aclosing

import pytest

from berth.bus.connect import Location, open_log
from berth.bus.cursor import Cursor
from berth.bus.kafka import identity, writer
from berth.bus.leader import Leader
from berth.bus.log import DeletedTopicError
from berth.bus.records import Barrier
from berth.bus.topics import EVENTS
from berth.cli.checks.kafka import check_kafka
from berth.config.settings import Config
from berth.model.commands import Bind
from tests.support.live_manifests import node, pod
from tests.support.logs import records_of, run_dry
from tests.support.topics import create_topic, delete_topic, diagnosis
from tests.support.toy_decider import Toy, pod_seen, pods_seen
from tests.support.waiting import wait_until

COMMANDS = "commands.scheduler"
DISPENSABLE = ("dead-letters", "chunks.scheduler", "snapshots.scheduler")


@pytest.fixture
def location(kafka, topic_prefix, monkeypatch):
    monkeypatch.setattr(identity, "_LOOK_SECONDS", 0.02)
    return Location(kafka=kafka.address, prefix=topic_prefix)


async def lead(log, name="scheduler", *, snapshot=False):
    async with asyncio.timeout(90):
        leader = Leader(log, name, Config(), build=Toy)
        try:
            await leader.recover()
            await run_dry(log, leader)
            if snapshot:
                await leader.snapshot()
        finally:
            await leader.close()


async def record_history(location, *, snapshot):
    async with open_log(location, writes=True) as log:
        await log.append(EVENTS, [pod_seen("a"), pod_seen("")])
        await lead(log, snapshot=snapshot)


def delete(location, topic):
    delete_topic(location.kafka, f"{location.prefix}.{topic}")


async def replace(location, topic):
    """With a topic that is longer than the old one was."""
    delete(location, topic)
    create_topic(location.kafka, f"{location.prefix}.{topic}")
    async with open_log(location, writes=True) as log:
        await log.append(topic, pods_seen(50) if topic == EVENTS else [Barrier(service="scheduler")] * 50)


async def verdicts(location):
    return [f"{each.status} {each.detail}" async for each in check_kafka(location) if each.check == "topics"]


@pytest.mark.parametrize("snapshot", [False, True])
@pytest.mark.parametrize("topic", [EVENTS, COMMANDS])
async def test_a_topic_replaced_while_berth_was_down_is_refused_until_a_reset(location, topic, snapshot):
    await record_history(location, snapshot=snapshot)
    await replace(location, topic)
    message = f"the topic {location.prefix}.{topic} has been deleted"
    (verdict,) = await verdicts(location)
    assert verdict.startswith(f"failed {message}")
    async with open_log(location, writes=True) as log:
        for _ in range(2):
            with pytest.raises(DeletedTopicError, match=f"{message}.*berth log reset"):
                await lead(log)
        await log.reset()
        await log.append(EVENTS, [pod_seen("b")])
        await lead(log)
        assert [bind.uid for bind in await records_of(log, COMMANDS, Bind)] == ["b"]


@pytest.mark.parametrize("topic", [EVENTS, COMMANDS])
async def test_a_log_of_the_first_release_has_no_stamps_and_its_loss_shows_too(location, topic, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(writer, "STAMP_HEADER", "another-header")
        await record_history(location, snapshot=True)
    delete(location, topic)
    async with open_log(location, writes=True) as log:
        with pytest.raises(DeletedTopicError, match=f"{topic} has been deleted"):
            await lead(log)


async def test_a_reset_also_removes_a_topic_that_came_back_with_the_brokers_own_retention(location):
    await record_history(location, snapshot=False)
    delete(location, EVENTS)
    create_topic(location.kafka, f"{location.prefix}.{EVENTS}", **{"retention.ms": "604800000"})
    async with open_log(location, writes=True) as log:
        await log.reset()
    await record_history(location, snapshot=False)


async def test_a_reader_does_not_read_on_in_a_new_topic(location):
    await record_history(location, snapshot=False)
    async with open_log(location) as log, aclosing(Cursor(log, EVENTS, 0)) as cursor:
        assert len(await cursor.reader.read(30)) == 2
        await replace(location, EVENTS)
        await asyncio.sleep(identity._FRESH_SECONDS)
        with pytest.raises(DeletedTopicError):
            async with asyncio.timeout(90):
                while True:
                    assert await cursor.reader.read(1) == []


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("topic", DISPENSABLE)
async def test_a_topic_that_the_log_can_do_without_is_reported_and_made_again(location, topic, running):
    await record_history(location, snapshot=True)
    if not running:
        delete(location, topic)
    async with open_log(location, writes=True) as log:
        leader = Leader(log, "scheduler", Config(), build=Toy)
        async with asyncio.timeout(90):
            await leader.recover()
            if running:
                delete(location, topic)
            while not log.identities.lost:
                await log.bounds(EVENTS)
            await log.append(EVENTS, [pod_seen("b"), pod_seen("")])
            await run_dry(log, leader)
            await leader.snapshot()
        await leader.close()
        assert log.identities.lost == {topic}
        assert await records_of(log, topic)
        await lead(log)
        assert [bind.uid for bind in await records_of(log, COMMANDS, Bind)] == ["a", "b"]
    (verdict,) = await verdicts(location)
    assert verdict.startswith(f"warning the topic {location.prefix}.{topic} has been deleted")


@pytest.mark.parametrize("topic", [EVENTS, pytest.param(COMMANDS, marks=pytest.mark.long)])
def test_running_services_stop_and_say_why_and_the_documented_steps_bring_binds_back(
    services, api, kafka, topic
):
    def node_of(name):
        return api.get("Pod", name)["spec"].get("nodeName")

    services.configure(api.kubeconfig)
    running = services.start()
    api.create(node("n", cpu="1"))
    api.create(pod("before", cpu="600m"))
    wait_until(lambda: node_of("before"), "the first bind")

    delete_topic(kafka.address, f"{services.topic_prefix}.{topic}")
    message = f"the topic {services.topic_prefix}.{topic} has been deleted"
    for _ in ("running", "started again"):
        wait_until(lambda: not running.alive, "it to stop")
        assert running.exit_status == 2
        assert running.log_text().splitlines()[-1].startswith(f"berth: {message}")
        running.start()
    running.kill()
    assert diagnosis(services, "topics")[0].startswith(f"failed {message}")

    assert services.cli("log", "reset", "--yes").returncode == 0
    api.create_all([pod("too-large", cpu="600m"), pod("after")])
    services.start()
    wait_until(lambda: node_of("after"), "a bind after the reset")
    assert (node_of("before"), node_of("too-large")) == ("n", None)
