"""What the sink sends after it has lost the API server, by what the source says, on a virtual clock."""

import asyncio
import contextlib

import pytest

from berth.bus.topics import EVENTS, SINK, commands_topic
from berth.kube.calls import NO_REPLY, NOT_SENT, Reply
from berth.model import markers
from berth.model.commands import Evict
from berth.model.events import (
    SOURCE_PRODUCER,
    CommandDeferred,
    ListEnded,
    ListStarted,
    ProducerClaimed,
    UsageSampled,
    gone_event,
    seen_event,
)
from berth.model.pods import Pod
from berth.model.usage import Usage
from berth.sink.clearance import PATIENCE_SECONDS
from berth.sink.executor import SETTLE_SECONDS, WENT_BACK
from tests.support.logs import stored_records
from tests.support.scripted import Scripted, bench, bind, now, on_virtual_time, waits
from tests.support.sinks import command

OLD = Pod("old", "old", node="n1")
FIRST, SECOND = ({"producer": SOURCE_PRODUCER, "epoch": markers.vouching_epoch(number)} for number in (1, 2))


class Interrupted(Scripted):
    down = False

    async def send(self, call):
        return Reply(NOT_SENT) if self.down else await super().send(call)


def claim_and_list(source, *pods):
    listed = [seen_event(pod, **source) for pod in pods]
    return [
        ProducerClaimed(**source),
        ListStarted(kind="Pod", **source),
        *listed,
        ListEnded(kind="Pod", **source),
    ]


def questions(sink):
    return [
        offset
        for offset, record in enumerate(stored_records(sink.log, EVENTS))
        if record == markers.question()
    ]


async def answer(sink):
    await sink.log.append(EVENTS, [markers.answer(questions(sink)[-1])])


@contextlib.asynccontextmanager
async def after_an_outage(*orders, seconds=100):
    """The pod OLD was deleted long before, and the orders were issued during the outage."""
    cluster = Interrupted()
    async with bench(cluster).running() as sink:
        samples = [UsageSampled(usage=Usage("n1", 0), **FIRST)] * 1000
        await sink.log.append(EVENTS, [*claim_and_list(FIRST, OLD), gone_event(OLD, **FIRST), *samples])
        await sink.issue(first := bind("first"))
        await asyncio.sleep(1)
        await answer(sink)
        assert (await sink.outcome(first)).applied
        cluster.down = True
        await sink.issue(*orders)
        await asyncio.sleep(seconds)
        cluster.down, cluster.calls = False, []
        await asyncio.sleep(10)
        assert not [call for call in cluster.calls if call.writes]
        yield sink


@on_virtual_time
async def test_a_backlog_goes_out_when_the_source_vouches():
    async with after_an_outage(order := bind("a")) as sink:
        assert (await sink.apply(waits("b"))).applied
        await answer(sink)
        vouched_at = now()
        assert (await sink.outcome(order)).applied and now() < vouched_at + 1


@pytest.mark.parametrize(
    ("news", "reason"),
    [
        ([ProducerClaimed(**SECOND), markers.marker(markers.RESTORE, **SECOND)], "Stale"),
        (claim_and_list(SECOND, OLD), "Stale"),
        (claim_and_list(SECOND), ""),
        ([*claim_and_list(SECOND), seen_event(OLD, **FIRST)], ""),
    ],
    ids=["marked", "a pod is back", "nothing is back", "a replaced source lists it"],
)
@on_virtual_time
async def test_a_new_source_is_asked_again_and_what_it_published_decides(news, reason):
    orders = bind("a"), command(Evict, "b", node="n1", reason="Preemption")
    async with after_an_outage(*orders) as sink:
        await sink.log.append(EVENTS, news)
        await asyncio.sleep(1)
        assert len(questions(sink)) == 3
        await answer(sink)
        assert [(await sink.outcome(order)).reason for order in orders] == [reason, reason]
        assert bool(sink.cluster.to("binding")) == (not reason)
        assert (await sink.apply(bind("decided-later"))).applied


@on_virtual_time
async def test_a_source_that_never_answers_is_waited_for_only_so_long():
    async with after_an_outage(order := bind("a"), seconds=100) as sink:
        assert 100 + PATIENCE_SECONDS < (await sink.outcome(order)).at_ms / 1000 < 110 + PATIENCE_SECONDS


@pytest.mark.parametrize("events", [[], claim_and_list({"producer": SOURCE_PRODUCER, "epoch": 12345})])
@on_virtual_time
async def test_no_source_or_one_that_cannot_answer_is_not_asked(events):
    replies = [Reply(NO_REPLY), None]
    async with bench(Scripted(lambda call: replies.pop(0) if replies else None)).running() as sink:
        await sink.log.append(EVENTS, events)
        outcome = await sink.apply(bind("a"))
    assert outcome.applied and outcome.at_ms < 1000 and not questions(sink)


@pytest.mark.parametrize("landed", [False, True])
@on_virtual_time
async def test_an_inherited_bind_is_stale_only_if_no_earlier_attempt_has_landed_or_can(landed):
    cluster, topic = Scripted(), commands_topic("scheduler")
    sink = bench(cluster)
    await sink.issue(bind("done"), order := bind("a"))
    await sink.log.append(EVENTS, [markers.marker(markers.RESTORE, SOURCE_PRODUCER)])
    # The saved offsets cut into the round, and lie beyond the marker.
    await sink.log.save_offsets(SINK, {topic: 2, EVENTS: 1})
    if landed:
        asyncio.get_running_loop().call_later(29, cluster.nodes.update, {"a": "n1"})
    async with sink.running():
        outcome = await sink.outcome(order)
    assert not cluster.to("binding")
    assert (
        outcome.applied
        if landed
        else (outcome.reason, outcome.at_ms >= SETTLE_SECONDS * 1000) == ("Stale", True)
    )


@pytest.mark.parametrize("landed", [False, True])
@on_virtual_time
async def test_an_announced_failure_is_reported_unless_another_sink_has_applied_the_bind(landed):
    sink = bench(cluster := Scripted())
    await sink.issue(order := bind("a"))
    announcement = CommandDeferred(
        command_id=order.id, message=f"about to be reported as refused: {WENT_BACK}"
    )
    await sink.log.append(EVENTS, [announcement])
    cluster.nodes = {"a": "n1"} if landed else {}
    async with sink.running():
        assert (await sink.outcome(order)).reason == ("" if landed else "Stale")
    assert not cluster.to("binding")
