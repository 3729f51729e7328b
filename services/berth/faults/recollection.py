"""The checks made on the whole log: replay is identical, and every snapshot equals the fold up to it."""

from itertools import chain, zip_longest

from berth.bus import snapshots
from berth.bus.history import LATEST, History, open_history
from berth.bus.log import Log
from berth.bus.machine import Machine
from berth.bus.notes import part_notes
from berth.faults import violation
from berth.faults.violation import Violation
from berth.model.records import StateRecord


async def check_history(whole: Log, trimmed: Log, live: Machine) -> int:
    """Returns how many snapshots it compared."""
    service = live.round.service
    kept: dict[int, list[list[StateRecord]]] = {}
    for manifest in (await snapshots.list_snapshots(whole, service)).values():
        checkpoint = await snapshots.load(whole, service, manifest)
        if checkpoint is None:
            raise Violation(
                violation.SNAPSHOT, f"the {service}'s of round {manifest.round.number} is unsound"
            )
        kept.setdefault(manifest.round.number, []).append(checkpoint.records)
    async with open_history(whole, service) as history:
        replayed = await _replay(history, kept)
    _compare(replayed, list(live.decider.snapshot()), "the leader's memory")
    async with open_history(trimmed, service, LATEST) as history:
        restored = history.machine()
        async for step in history:
            restored.fold(step)
    _compare(replayed, list(restored.decider.snapshot()), "a restart from the last snapshot")
    return sum(map(len, kept.values()))


async def _replay(history: History, kept: dict[int, list[list[StateRecord]]]) -> Machine:
    machine = history.machine()
    service = machine.round.service
    async for step in history:
        machine.read(step)
        for was, now in zip_longest(step.decisions, machine.redecide(step)):
            if was != now:
                raise Violation(violation.REPLAY, f"{service} round {step.round.number} had {was}, now {now}")
        for records in kept.get(step.round.number, ()):
            _compare(machine, records, "the snapshot")
    return machine


def _compare(folded: Machine, records: list[StateRecord], what: str) -> None:
    # A stored snapshot has its notes last.
    for expected, found in zip_longest(
        *(chain(*part_notes(r)) for r in (folded.decider.snapshot(), records))
    ):
        if expected != found:
            where = f"{folded.round.service} round {folded.round.number}"
            raise Violation(violation.SNAPSHOT, f"at {where}, {what} has {found} and the log {expected}")
