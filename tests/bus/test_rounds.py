"""The round loop, on files and on Kafka alike."""

import msgspec
import pytest

from berth.bus.codec import encode
from berth.bus.history import open_history
from berth.bus.leader import Leader
from berth.bus.log import DamagedLogError, FencedError, GapError, NewerFormatError
from berth.bus.records import Barrier, Unreadable
from berth.bus.schemas import schema_index
from berth.bus.topics import DEAD_LETTERS, EVENTS, commands_topic
from berth.config.settings import Config
from berth.model.base import Map
from berth.model.commands import Bind
from berth.model.events import ProducerClaimed
from berth.model.pods import PodSpec
from berth.model.rounds import Configured, Round
from tests.support.logs import records_of, run_dry
from tests.support.toy_decider import Toy, node_seen, pod_seen, pods_seen

COMMANDS = commands_topic("scheduler")
on_files = pytest.mark.parametrize("location", ["files"], indirect=True)


async def test_a_restart_folds_the_recorded_commands_and_logs_a_changed_configuration(log, lead):
    await log.append(EVENTS, [pod_seen("a")])
    await run_dry(log, await lead(), now_ms=5000)
    await log.append(EVENTS, [pod_seen("b")])
    await run_dry(log, await lead(config=Config(strategy="pack")), now_ms=4000)
    last = await lead(config=Config(strategy="pack"))

    records = await records_of(log, COMMANDS)
    assert [*map(type, records)] == [Barrier, Configured, Round, Bind] * 2 + [Barrier]
    assert {uid: state.node for uid, state in last.decider.pods.items()} == {"a": "spread", "b": "pack"}
    rounds = [(each.number, each.events_offset, each.now_ms) for each in records if isinstance(each, Round)]
    assert rounds == [(1, 1, 5000), (2, 2, 5000)]


async def test_a_new_leader_decides_once_even_without_input_so_that_it_finds_its_timers(log, lead):
    await run_dry(log, await lead())
    (step,) = await run_dry(log, await lead())
    assert (step.round.number, step.inputs, step.round.limit > 0) == (2, [], True)


async def test_a_deposed_leader_commits_nothing(log, lead):
    stale = await lead()
    await run_dry(log, stale)
    current = await lead()
    await log.append(EVENTS, [pod_seen("a")])
    with pytest.raises(FencedError):
        await run_dry(log, stale)
    await run_dry(log, current)
    assert [bind.id for bind in await records_of(log, COMMANDS, Bind)] == ["scheduler-2-0"]


async def test_a_backlog_is_read_whole_before_anything_is_decided_and_rounds_stop_at_their_limit(log, lead):
    await log.append(EVENTS, pods_seen(25))
    steps = await run_dry(log, await lead(limit=20, max_inputs=10))
    rounds = [(step.round.events_offset, step.round.limit, step.round.decisions) for step in steps]
    assert rounds == [(10, 0, 0), (20, 0, 0), (25, 20, 20), (25, 20, 5)]


@on_files
async def test_input_that_never_lets_up_does_not_stop_decisions(log, lead):
    leader, decided = await lead(max_inputs=10), 0
    for batch in range(6):
        await log.append(EVENTS, pods_seen(15, first=15 * batch))
        decided += bool((await leader.step(0)).decisions)
    assert decided >= 2


async def test_a_follower_sees_each_round_after_its_events_and_no_event_beyond(log, lead):
    scheduler = await lead()
    await log.append(EVENTS, [pod_seen("a")])
    (first,) = await run_dry(log, scheduler)
    await log.append(EVENTS, [node_seen("n")])
    (second,) = await run_dry(log, scheduler)
    await log.append(EVENTS, [pod_seen("unread")])
    follower = await lead("autoscaler")
    (own,) = await run_dry(log, follower)

    expected = [pod_seen("a"), *first.decisions, first.round, node_seen("n"), second.round, own.round]
    assert follower.decider.applied == expected
    assert (await lead("autoscaler")).decider.applied == expected


async def test_a_standby_keeps_up_and_takes_over_where_the_leader_stopped(log, lead):
    standby = await lead(recover=False)
    assert not await standby.follow()
    leader = await lead()
    await log.append(EVENTS, [pod_seen("a")])
    await run_dry(log, leader)
    while not await standby.follow():
        await standby.wait_for_rounds(0.05)
    assert standby.decider.pods == leader.decider.pods
    await log.append(EVENTS, [pod_seen("b")])
    await run_dry(log, leader)

    await standby.recover()
    assert standby.decider.applied == leader.decider.applied


async def test_bad_events_are_set_aside_once_and_alike_in_every_reading(log, lead):
    bad = {
        "single-object": Unreadable(cause="", data=b"rubbish"),
        "no schema": Unreadable(cause="", data=b"\xc3\x01" + bytes(20)),
        "empty UID": pod_seen("a", uid=""),
        "negative amount of cpu": pod_seen("b", spec=PodSpec(requests=Map({"cpu": -1}))),
        "negative amount of memory": node_seen("n", allocatable=Map({"memory": -1})),
        "too large": Unreadable(cause="", data=encode(pod_seen("c")) + bytes(3_000_000)),
        "not an event": Barrier(service="scheduler"),
    }
    await log.append(EVENTS, [*bad.values(), pod_seen("good")])
    leader = await lead()
    await run_dry(log, leader)
    await run_dry(log, await lead("evictor"))
    restarted = await lead()
    await run_dry(log, restarted)

    letters = await records_of(log, DEAD_LETTERS)
    assert [letter.offset for letter in letters] == [*range(len(bad))]
    assert all(cause in letter.cause for cause, letter in zip(bad, letters, strict=True))
    assert [bind.uid for bind in await records_of(log, COMMANDS, Bind)] == ["good"]
    assert restarted.decider.applied[:-1] == leader.decider.applied
    async with open_history(log, "scheduler") as history:
        assert [letter async for step in history for letter in step.rejected] == letters


@pytest.mark.parametrize("topic", [EVENTS, COMMANDS])
async def test_a_record_from_a_newer_version_stops_the_decider(log, lead, topic):
    newer = Unreadable(cause="", data=b"\xc3\x01" + bytes(20), format=schema_index().format + 1)
    await log.append(topic, [newer])
    with pytest.raises(NewerFormatError, match=f"offset 0 of {topic} was written by a newer Berth"):
        await run_dry(log, await lead())
    assert await records_of(log, DEAD_LETTERS) == []


@on_files
async def test_a_claim_gets_its_epoch_from_its_offset(log, lead):
    await log.append(EVENTS, [ProducerClaimed(producer="p"), ProducerClaimed(producer="p")])
    (step,) = await run_dry(log, await lead())
    assert [claim.epoch for claim in step.inputs] == [1, 2]


@on_files
async def test_a_missing_round_or_rubbish_among_the_commands_is_refused(log, lead):
    (step,) = await run_dry(log, await lead())
    await log.append(COMMANDS, [msgspec.structs.replace(step.round, number=3)])
    with pytest.raises(GapError, match="round 3 at offset 3 follows round 1"):
        await lead()
    await log.append(commands_topic("evictor"), [Unreadable(cause="", data=b"rubbish")])
    with pytest.raises(DamagedLogError, match="should hold a Round"):
        await lead("evictor")


@on_files
async def test_a_shadow_writes_no_topic_that_a_sink_reads(log, lead):
    await log.append(EVENTS, [pod_seen("a"), pod_seen("")])
    await run_dry(log, await lead("shadow"))
    assert len(await records_of(log, commands_topic("shadow"), Bind)) == 1
    assert await log.bounds(COMMANDS) == await log.bounds(DEAD_LETTERS) == (0, 0)


async def test_history_can_follow_a_live_log(log, lead):
    leader = await lead()
    await run_dry(log, leader)
    async with open_history(log, "scheduler", follow=True) as history:
        machine = history.machine(build=Toy)
        machine.fold(await anext(history))
        await log.append(EVENTS, [pod_seen("a")])
        await run_dry(log, leader)
        machine.fold(await anext(history))
        assert history.caught_up
    assert machine.decider.applied == leader.decider.applied


@on_files
async def test_a_backlog_is_read_whole_after_a_round_that_ran_out_of_steps_undecided(log, monkeypatch):
    leader = Leader(log, "scheduler", Config(), max_inputs=10)
    await leader.recover()
    await log.append(EVENTS, pods_seen(5))
    with monkeypatch.context() as patch:
        patch.setattr("berth.scheduler.budget.ROUND_STEPS", -1)
        assert (await leader.step(1000)).round.limit == 0
    await log.append(EVENTS, pods_seen(25, first=5))
    rounds = [(step.round.events_offset, step.round.limit > 0) for step in await run_dry(log, leader)]
    assert rounds[:3] == [(15, False), (25, False), (30, True)]
    await leader.close()
