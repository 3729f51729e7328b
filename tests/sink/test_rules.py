"""Order, retries, outcomes and restarts, on a virtual clock against a scripted cluster."""

import asyncio
import json

import pytest

from berth.bus.topics import SINK, commands_topic
from berth.kube.calls import NO_REPLY, NOT_SENT, Reply
from berth.model.commands import Evict, Notice
from berth.model.errors import UnavailableError
from berth.model.events import CommandDeferred, Outcome
from berth.sink import recorder
from berth.sink.executor import SETTLE_SECONDS
from berth.sink.lease import REGISTER
from tests.support.scripted import Paced, Scripted, bench, bind, now, on_virtual_time, waits
from tests.support.sinks import command

TOPIC = commands_topic("scheduler")
BUDGET = Reply(429, json.dumps({"details": {"causes": [{"reason": "DisruptionBudget"}]}}).encode())


def in_turn(*replies):
    """The last reply is repeated for ever. Events always succeed."""
    left = list(replies)
    return lambda call: (left.pop(0) if len(left) > 1 else left[0]) if call.subresource else None


@on_virtual_time
async def test_a_plain_bind_is_one_call_and_one_event():
    cluster = Scripted()
    async with bench(cluster).running() as sink:
        assert (await sink.apply(bind("a"))).applied
        await asyncio.sleep(1)
    assert [(call.verb, call.resource.plural) for call in cluster.calls] == [
        ("create", "pods"),
        ("create", "events"),
    ]


@on_virtual_time
async def test_a_bind_whose_reply_was_lost_is_found_applied():
    def land_silently(call):
        cluster.nodes["a"] = "n1"
        return Reply(NO_REPLY)

    cluster = Scripted(land_silently)
    async with bench(cluster).running() as sink:
        assert (await sink.apply(bind("a"))).applied
    assert cluster.to("binding") == ["a"]


@pytest.mark.parametrize(
    ("first", "unclear"),
    [(NO_REPLY, True), (500, True), (504, True), (NOT_SENT, False), (429, False), (403, False)],
)
@on_virtual_time
async def test_a_refusal_is_reported_only_once_no_earlier_attempt_can_land(first, unclear):
    async with bench(Scripted(in_turn(Reply(first), Reply(403)))).running() as sink:
        outcome = await sink.apply(bind("a"))
    assert outcome.reason == "Refused"
    assert (outcome.at_ms >= SETTLE_SECONDS * 1000) == unclear


@on_virtual_time
async def test_an_attempt_that_lands_late_turns_a_refusal_into_success():
    cluster = Scripted(in_turn(Reply(NO_REPLY), Reply(403)))
    asyncio.get_running_loop().call_later(29, cluster.nodes.update, {"a": "n1"})
    async with bench(cluster).running() as sink:
        assert (await sink.apply(bind("a"))).applied


@pytest.mark.parametrize("status", [NO_REPLY, 409])
@on_virtual_time
async def test_a_bind_that_may_have_landed_has_no_outcome_while_the_pod_cannot_be_read(status):
    class Blind(Scripted):
        async def send(self, call):
            return await super().send(call) if call.writes or now() > 2 * SETTLE_SECONDS else Reply(403)

    cluster = Blind(in_turn(Reply(status)))
    cluster.nodes["a"] = "n1"
    async with bench(cluster).running() as sink:
        assert (await sink.apply(bind("a"))).applied


@on_virtual_time
async def test_retry_after_is_honoured():
    async with bench(Scripted(in_turn(Reply(429, retry_after=7), None))).running() as sink:
        assert 7000 < (await sink.apply(bind("a"))).at_ms < 8000


@on_virtual_time
async def test_a_404_from_a_proxy_does_not_mean_that_the_pod_is_gone():
    async with bench(Scripted(in_turn(Reply(404, b"<html>no route</html>"), None))).running() as sink:
        assert (await sink.apply(bind("a"))).applied


@on_virtual_time
async def test_a_budgets_refusal_is_final_but_throttling_is_not():
    cluster = Scripted(in_turn(Reply(429), BUDGET))
    async with bench(cluster).running() as sink:
        assert (
            await sink.apply(command(Evict, "a", node="n1", reason="ScaleDown"))
        ).reason == "BudgetRefused"
    assert cluster.to("eviction") == ["a", "a"]


@on_virtual_time
async def test_an_eviction_is_not_tried_again_after_it_expires():
    cluster = Scripted(in_turn(Reply(429, retry_after=10), None))
    async with bench(cluster).running() as sink:
        outcome = await sink.apply(command(Evict, "a", node="n1", reason="NodePressure", expires_ms=5000))
    assert (outcome.reason, cluster.to("eviction")) == ("Stale", ["a"])


@on_virtual_time
async def test_a_stuck_command_waits_aside_and_holds_back_only_its_own_pod_and_the_offset():
    broken = {"a"}
    cluster = Scripted(lambda call: Reply(500) if call.name in broken else None)
    stuck, later, other = bind("a"), command(Evict, "a", node="n1", reason="ScaleDown"), bind("b")
    async with bench(cluster).running() as sink:
        await sink.issue(stuck, later, other)
        await sink.deferral(stuck)
        await asyncio.sleep(100)
        assert [outcome.command_id for outcome in sink.events(Outcome)] == [other.id]
        assert (len(sink.events(CommandDeferred)), cluster.to("eviction")) == (1, [])
        assert (await sink.log.load_offsets(SINK))[TOPIC] == 1
        broken.clear()
        await sink.outcome(later)
        await asyncio.sleep(2)
        assert [outcome.command_id for outcome in sink.events(Outcome)] == [other.id, stuck.id, later.id]
        assert (await sink.log.load_offsets(SINK))[TOPIC] == 4


@on_virtual_time
async def test_calls_that_hang_do_not_keep_others_waiting():
    cluster = Scripted(lambda call: asyncio.sleep(30, Reply(NO_REPLY)) if call.name.startswith("x") else None)
    async with bench(cluster).running() as sink:
        await sink.issue(*(bind(f"x{index}") for index in range(60)))
        assert (await sink.apply(bind("a"))).at_ms < 5000


@on_virtual_time
async def test_nothing_is_set_aside_while_nothing_goes_through():
    class Down:
        async def send(self, call):
            return Reply(NOT_SENT)

    async with bench(Down()).running() as sink:
        await sink.issue(bind("a"), bind("b"))
        await asyncio.sleep(120)
        assert sink.events(CommandDeferred) == sink.events(Outcome) == []


@on_virtual_time
async def test_a_bind_supersedes_its_pods_queued_condition_and_passes_the_others():
    cluster = Scripted()
    marks = [waits(f"p{index}") for index in range(200)]
    async with bench(cluster, limiter=Paced()).running() as sink:
        await sink.issue(*marks, command(Notice, "p199", reason="Odd", message="odd"))
        assert (await sink.apply(bind("p199"))).at_ms < 200
        assert (await sink.outcome(marks[-1])).reason == "Superseded"
        assert (await sink.outcome(marks[-2])).applied
    assert "p199" not in cluster.to("status")


@pytest.mark.parametrize(
    ("limiter", "seconds", "low", "high"), [(Paced(), 0.01, 0.15, 0.25), (None, 0.1, 0.005, 0.03)]
)
@on_virtual_time
async def test_the_background_gets_a_fifth_of_a_limited_rate_and_little_of_a_busy_server(
    limiter, seconds, low, high
):
    cluster = Scripted(seconds=seconds)
    binds = [bind(f"b{index}") for index in range(1000)]
    async with bench(cluster, limiter=limiter).running() as sink:
        await sink.issue(*(waits(f"w{index}") for index in range(300)), *binds)
        await sink.outcome(binds[-1])
        await asyncio.sleep(60)
    first, *_, last = (index for index, call in enumerate(cluster.calls) if call.subresource == "binding")
    assert low < 1 - 1000 / (last - first + 1) < high
    assert sum(call.resource.plural == "events" for call in cluster.calls) == 1300


@on_virtual_time
async def test_events_beyond_the_queues_bound_are_dropped_and_counted(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_QUEUED", 10)
    cluster = Scripted()
    async with bench(cluster).running() as sink:
        await sink.issue(*(bind(f"b{index}") for index in range(300)))
        await asyncio.sleep(60)
    written = sum(call.resource.plural == "events" for call in cluster.calls)
    assert sink.dropped > 200 and written + sink.dropped == 300


@on_virtual_time
async def test_a_restart_skips_what_has_an_outcome_and_finishes_the_rest():
    cluster = Scripted(lambda call: Reply(500) if call.name == "b" else None)
    commands = [bind(name) for name in "abcd"]
    sink = bench(cluster)
    async with sink.running():
        await sink.issue(*commands[:3])
        await asyncio.sleep(5)
        await sink.apply(commands[3])
        await asyncio.sleep(5)
    async with sink.running():
        await asyncio.sleep(5)
    sink.cluster = second = Scripted()
    async with sink.running():
        await asyncio.sleep(5)
    assert second.to("binding") == ["b"]
    assert sorted(outcome.target for outcome in sink.events(Outcome)) == list("abcd")


@on_virtual_time
async def test_a_successor_allows_for_what_its_forerunner_sent():
    sink = bench(Scripted(lambda call: asyncio.sleep(30, Reply(NO_REPLY))))
    order = bind("a")
    async with sink.running():
        await sink.issue(order)
        await asyncio.sleep(1)
    sink.cluster = Scripted(in_turn(Reply(403)))
    async with sink.running():
        assert (await sink.outcome(order)).at_ms > SETTLE_SECONDS * 1000


@on_virtual_time
async def test_a_sink_that_wakes_after_being_replaced_sends_nothing_and_stops():
    cluster = Scripted(lambda call: Reply(500))
    old = bench(cluster)
    with pytest.raises(UnavailableError, match="another sink"):
        async with old.running():
            await old.issue(bind("a"))
            await asyncio.sleep(0.05)
            sent = len(cluster.calls)
            async with bench(Scripted(), log=old.log).running():
                asyncio.get_running_loop().clock.now += 20
            await asyncio.sleep(10)
    assert len(cluster.calls) == sent == 1


@on_virtual_time
async def test_a_replaced_sink_reports_no_failure_even_while_its_lease_lasts():
    old = bench(Scripted(lambda call: asyncio.sleep(1, Reply(403))))
    new = bench(Scripted(seconds=2), log=old.log)
    with pytest.raises(UnavailableError, match="another sink"):
        async with old.running():
            await old.issue(bind("a"))
            await asyncio.sleep(0.5)
            async with new.running():
                await asyncio.sleep(10)
    assert [outcome.applied for outcome in new.events(Outcome)] == [True]


@on_virtual_time
async def test_a_successor_allows_for_a_forerunner_that_still_reads_new_commands():
    old = bench(Scripted(lambda call: asyncio.sleep(30, Reply(NO_REPLY))))
    new = bench(Scripted(in_turn(Reply(403))), log=old.log)
    with pytest.raises(UnavailableError, match="another sink"):
        async with old.running(), new.running():
            await asyncio.sleep(0.5)
            outcome = await new.apply(bind("a"))
    assert old.cluster.to("binding") == ["a"]
    assert outcome.at_ms > SETTLE_SECONDS * 1000


@on_virtual_time
async def test_stopping_drains_commands_and_events_and_saves_the_offset():
    cluster = Scripted()
    async with bench(cluster, limiter=Paced()).running() as sink:
        await sink.issue(*(bind(f"b{index}") for index in range(100)))
        await asyncio.sleep(0.1)
        sink.stop.set()
        await sink.task
    assert (len(sink.events(Outcome)), len(cluster.calls)) == (100, 200)
    assert (await sink.log.load_offsets(SINK))[TOPIC] == 101


@on_virtual_time
async def test_a_sink_outlives_the_brokers_memory_of_its_term(monkeypatch):
    async with bench(Scripted()).running() as sink:
        load, forgotten = sink.log.load_offsets, [REGISTER]

        async def forget_once(service):
            return {} if service in forgotten and forgotten.pop() else await load(service)

        monkeypatch.setattr(sink.log, "load_offsets", forget_once)
        await asyncio.sleep(20)
        assert (await sink.apply(bind("a"))).applied and not forgotten
