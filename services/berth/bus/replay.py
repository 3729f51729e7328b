"""Decides recorded rounds again, and says where the result differs."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from berth.bus.history import open_history
from berth.bus.log import Log
from berth.bus.machine import Adjust, Build, Step, make_decider
from berth.bus.notes import release_of
from berth.model.commands import Command, target_of
from berth.model.records import Decision
from berth.model.rounds import Round


class Difference(NamedTuple):
    """What one round did about one pod, node or group, and what it does now."""

    round: Round
    recorded: list[Decision]
    again: list[Decision]


@dataclass
class Tally:
    """Of the rounds that were decided again."""

    rounds: int = 0
    records: int = 0
    decisions: int = 0
    differences: int = 0
    first_round: int = 0
    versions: set[str] = field(default_factory=set)
    plugins: set[str] = field(default_factory=set)
    """Each as name==version."""

    def count(self, step: Step) -> None:
        self.first_round = self.first_round or step.round.number
        self.rounds += 1
        self.records += len(step.inputs) + len(step.rejected) + len(step.decisions) + 1
        self.decisions += len(step.decisions)
        self.versions.add(release_of(step.round))
        self.plugins.update(step.config.plugins)


@dataclass(frozen=True)
class Replay:
    since_ms: int | None = None
    until_ms: int | None = None
    adjust: Adjust | None = None
    """With another configuration only commands are compared, whatever their ids and order."""
    build: Build = make_decider
    on_step: Callable[[Step], object] = lambda step: None

    async def differences(self, log: Log, name: str, tally: Tally) -> AsyncIterator[Difference]:
        # A snapshot of the window's first instant would hide rounds of that instant.
        before_ms = None if self.since_ms is None else self.since_ms - 1
        async with open_history(log, name, before_ms) as history:
            machine = history.machine(self.adjust, self.build)
            async for step in history:
                if self.until_ms is not None and step.round.now_ms > self.until_ms:
                    return
                self.on_step(step)
                if before_ms is not None and step.round.now_ms <= before_ms:
                    machine.fold(step)
                    continue
                machine.read(step)
                again = machine.redecide(step)
                tally.count(step)
                for difference in compare(step.round, step.decisions, again, exact=self.adjust is None):
                    tally.differences += 1
                    yield difference


def compare(
    round: Round, recorded: list[Decision], again: list[Decision], *, exact: bool
) -> list[Difference]:
    if recorded == again:
        return []
    subjects: dict[str, Difference] = {}
    for decision in _beyond(recorded, again, exact):
        subjects.setdefault(_subject(decision), Difference(round, [], [])).recorded.append(decision)
    for decision in _beyond(again, recorded, exact):
        subjects.setdefault(_subject(decision), Difference(round, [], [])).again.append(decision)
    if subjects or not exact:
        return list(subjects.values())
    # The same decisions, in another order or under other ids.
    return [
        next(Difference(round, [was], [now]) for was, now in zip(recorded, again, strict=True) if was != now)
    ]


def _beyond(these: list[Decision], those: list[Decision], memos_too: bool) -> list[Decision]:
    """Those of `these` that have no counterpart. Ids are left out, or one change would shift them all."""
    spare = Counter(map(_without_id, those))
    unmatched = []
    for decision in these:
        spare[key := _without_id(decision)] -= 1
        if spare[key] < 0 and (memos_too or isinstance(decision, Command)):
            unmatched.append(decision)
    return unmatched


def _without_id(decision: Decision) -> Decision:
    return replace(decision, id="") if isinstance(decision, Command) else decision


def _subject(decision: Decision) -> str:
    return target_of(decision) if isinstance(decision, Command) else type(decision).__name__
