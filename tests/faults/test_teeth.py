"""Each test plants a bug in Berth, and expects the simulation to catch it."""

import asyncio
from itertools import count, islice
from random import Random

import pytest
from msgspec.structs import replace

from berth.autoscaler.drains import Drains
from berth.bus import cursor, inputs
from berth.bus.local import _LocalCommitter
from berth.bus.records import Unreadable
from berth.faults import violation
from berth.faults.devices import has_devices
from berth.faults.dice import Dice, Fault
from berth.faults.run import run_seed
from berth.faults.scenario import full_config
from berth.kube.calls import Call
from berth.model.commands import Bind
from berth.model.events import Outcome
from berth.model.state import Tombstone
from berth.placement import marks, queries
from berth.placement.scores import preferences
from berth.planner.quota import Queue
from berth.scheduler.decider import Scheduler
from berth.scheduler.gangs import controller
from berth.sink import binding, claims
from berth.state import producers
from berth.state.pods import Pods
from berth.state.producers import Producers
from berth.state.unconfirmed import Unconfirmed
from berth.state.world import World
from tests.support.offline import berth
from tests.support.steps import forget_earlier_runs

STEPS = 10


def cache_keyed_by_name(patch):
    seen = Pods.seen

    def inherit(self, pod, *rest):
        known = self.named(pod.key)
        seen(self, pod if known is None else replace(pod, uid=known.pod.uid), *rest)

    patch.setattr(Pods, "seen", inherit)


def timer_on_assumptions(patch):
    apply = Scheduler.apply

    def expire(self, record):
        apply(self, record)
        now_ms, pods = self.world.now_ms, self.world.pods
        for state in [pods.by_uid[uid] for uid in self.assumed]:
            if now_ms - state.bound_ms > 5000:
                about = {"command_id": state.bind_id, "target": state.pod.uid}
                pods.settled(Outcome(command_type="Bind", applied=False, **about), now_ms)

    patch.setattr(Scheduler, "apply", expire)


def no_fencing_of_deciders(patch):
    commit = _LocalCommitter.commit

    def unfenced(self, records):
        self._generation = self._log.generations[self._name]
        return commit(self, records)

    patch.setattr(_LocalCommitter, "commit", unfenced)


def no_fencing_of_sources(patch):
    patch.setattr(Producers, "is_stale", lambda self, fact: False)


def binding_without_a_uid(patch):
    def by_name(*parts):
        del parts[-1]["metadata"]["uid"]
        return Call(*parts)

    patch.setattr(binding, "Call", by_name)


def quotas_ignored(patch):
    patch.setattr(Queue, "over_max", lambda *_: "")


def gangs_start_unreserved(patch):
    def start_at_once(self, outbox, workload, kept):
        if controller.phase_of(workload) == "Reserving":
            controller.update(outbox, workload, controller.Trigger.RESERVED)

    patch.setattr(controller.GangController, "_follow_room", start_at_once)


def drains_never_finish(patch):
    patch.setattr(Drains, "advance", lambda *_: None)
    patch.setattr(Drains, "review", lambda *_: None)


def freed_room_goes_unnoticed(patch):
    apply = Scheduler.apply

    def deaf(self, record):
        apply(self, record)
        self.world.cluster.changes = 0

    patch.setattr(Scheduler, "apply", deaf)


def snapshots_omit_tombstones(patch):
    restore = Scheduler.restore
    patch.setattr(Scheduler, "restore", lambda self, r: isinstance(r, Tombstone) or restore(self, r))


def decisions_depend_on_the_process(patch):
    decide = Scheduler.decide

    def by_age(self, now_ms, limit):
        self.age = getattr(self, "age", 0) + 1
        decisions = decide(self, now_ms, limit)
        return [replace(d, reason=str(self.age)) if isinstance(d, Bind) else d for d in decisions]

    patch.setattr(Scheduler, "decide", by_age)


def lists_undo_nothing(patch):
    patch.setattr(Pods, "contradicts", lambda *_: False)


def applied_commands_outlast_a_restore(patch):
    patch.setattr(Unconfirmed, "must_show", lambda *_: False)


def a_restore_frees_the_room_of_open_binds(patch):
    patch.setattr(Unconfirmed, "must_show", lambda self, uid, command_id: bool(command_id))


def gangs_outlast_a_restore(patch):
    patch.setattr(Scheduler, "cluster_went_back", lambda self: None)


def lists_never_lapse(patch):
    patch.setattr(World, "_lapse_ms", lambda *_: None)


def a_claim_silences_the_sink(patch):
    patch.setattr(producers, "SINK_PRODUCER", "nobody")


def rubbish_passes_for_newer(patch):
    for module in (cursor, inputs):
        patch.setattr(module, "may_be_newer", lambda record: isinstance(record, Unreadable))


def weights_are_not_bounded(patch):
    for module in (preferences, queries, marks):
        patch.setattr(module, "bounded", int)


def failed_binds_keep_their_devices(patch):
    patch.setattr(binding, "take_back", lambda *_: asyncio.sleep(0))


def claims_get_no_finalizer(patch):
    patch.setattr(claims, "FINALIZER", "example.com/other")


# With each, the seed where the search begins. Any change to Berth can move the first that catches it.
PLANTED = [
    (cache_keyed_by_name, violation.BELIEF, 18),
    (timer_on_assumptions, violation.OVERCOMMIT, 26),
    (no_fencing_of_deciders, violation.FENCING, 0),
    (no_fencing_of_sources, violation.BELIEF, 19),
    (binding_without_a_uid, violation.WRONG_UID, 7),
    (quotas_ignored, violation.QUOTA, 0),
    (gangs_start_unreserved, violation.GANG, 1),
    (drains_never_finish, violation.LEAK, 0),
    (freed_room_goes_unnoticed, violation.STARVATION, 22),
    (snapshots_omit_tombstones, violation.SNAPSHOT, 0),
    (decisions_depend_on_the_process, violation.REPLAY, 0),
    (lists_undo_nothing, violation.BELIEF, 249),
    (applied_commands_outlast_a_restore, violation.LEAK, 75),
    (a_restore_frees_the_room_of_open_binds, violation.OVERCOMMIT, 2468),
    (gangs_outlast_a_restore, violation.GANG, 597),
    (lists_never_lapse, violation.STARVATION, 40),
    (a_claim_silences_the_sink, violation.LEAK, 47),
    (rubbish_passes_for_newer, violation.UNREST, 12),
    (failed_binds_keep_their_devices, violation.DEVICE, 6734),
    (claims_get_no_finalizer, violation.LEAK, 14),
    (weights_are_not_bounded, violation.CRASH, 460),
]
# Bugs that only a rare fault brings out are looked for in the seeds that make it common.
RESTORES = (Fault.BACKUP, Fault.RESTORE)
NEEDS = {
    no_fencing_of_sources: (Fault.STALE_SOURCE,),
    lists_undo_nothing: RESTORES,
    applied_commands_outlast_a_restore: RESTORES,
    a_restore_frees_the_room_of_open_binds: RESTORES,
    gangs_outlast_a_restore: RESTORES,
    lists_never_lapse: (Fault.ENDLESS_LIST,),
    a_claim_silences_the_sink: (Fault.FORGED_CLAIM,),
    rubbish_passes_for_newer: (Fault.RUBBISH,),
    failed_binds_keep_their_devices: (Fault.REFUSAL,),
    weights_are_not_bounded: (Fault.ODD_POD,),
}
ABOUT_DEVICES = (failed_binds_keep_their_devices, claims_get_no_finalizer)


def promising_seeds(plant, first):
    for seed in count(first):
        if plant in ABOUT_DEVICES and not has_devices(seed):
            continue
        full_config(random := Random(seed))
        if all(map(Dice(random).favours, NEEDS.get(plant, ()))):
            yield seed


@pytest.mark.parametrize(("plant", "check", "first"), PLANTED, ids=[row[0].__name__ for row in PLANTED])
def test_a_planted_bug_is_caught(monkeypatch, plant, check, first):
    with monkeypatch.context() as patch:
        plant(patch)
        forget_earlier_runs()
        results = (run_seed(seed, STEPS) for seed in islice(promising_seeds(plant, first), 300))
        caught = next((r for r in results if r.failure and r.failure.check == check), None)
    forget_earlier_runs()
    assert caught, f"no seed failed the {check} check"
    assert run_seed(caught.seed, STEPS).failure is None


def test_a_failure_is_printed_with_a_command_that_repeats_it(monkeypatch):
    no_fencing_of_deciders(monkeypatch)
    failure, repeat = berth("faults", "--seeds", "0:4", status=1).stdout.splitlines()[:2]
    again = berth(*repeat.removeprefix("  repeat: berth ").split(), status=1)
    assert again.stdout.splitlines()[0] == failure
    assert "a frozen" in again.stderr
