"""Gathers a pod index while a decider works. It must notice whatever a `Witness` would put in a story."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from berth.explain.names import uids_concerned
from berth.explain.pod_index import Arrival, PodIndex
from berth.explain.stories import changes_between, moment_of
from berth.model.commands import Unschedulable
from berth.model.events import CommandDeferred, Fact, Outcome, PodSeen
from berth.model.pods import Pod
from berth.model.records import Decision
from berth.model.rounds import Round
from berth.model.scaling import ScaleVerdict
from berth.state.world import World


@dataclass(slots=True)
class _Noted:
    round: int = 0
    arrivals: list[Arrival] = field(default_factory=list)
    mentions: list[str] = field(default_factory=list)
    waits: list[Unschedulable] = field(default_factory=list)


class Indexer:
    def __init__(self) -> None:
        self._after_round = 0
        self._rounds: deque[_Noted] = deque()
        self._open = _Noted()
        self._seen: PodSeen | None = None
        self._world: World | None = None
        self._last_ms = 0

    def watch(self, world: World) -> None:
        """For the scheduler. Of the other deciders, only the decisions count."""
        self._world = world
        world.on_fact, world.pods.on_change = self._fact, self._pod_changed

    def _fact(self, fact: Fact) -> None:
        if type(fact) is PodSeen:
            self._seen = fact
            if fact.pod.finished and self._world and fact.pod.uid not in self._world.pods.by_uid:
                self._open.arrivals.append(Arrival.of(fact.pod, fact.at_ms))
        elif (type(fact) is Outcome and not fact.applied) or type(fact) is CommandDeferred:
            self._open.mentions.append(fact.target)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None:
            if new is None or new.node != old.node or any(changes_between(old, new)):
                self._open.mentions.append(old.uid)
        elif new is not None and self._seen is not None:
            self._open.arrivals.append(Arrival.of(new, self._seen.at_ms))
            self._open.mentions.append(new.uid)

    def end_round(self, round: Round, decisions: Iterable[Decision]) -> None:
        noted = self._open
        for arrival in noted.arrivals:
            arrival.first_ms = moment_of(arrival.first_ms, self._last_ms, round.now_ms)
        for decision in decisions:
            if type(decision) is Unschedulable:
                noted.waits.append(decision)
                continue
            noted.mentions += uids_concerned(decision)
            if type(decision) is ScaleVerdict:
                noted.mentions.append(decision.application)
        self._last_ms = round.now_ms
        if noted.arrivals or noted.mentions or noted.waits:
            noted.round, self._open = round.number, _Noted()
            self._rounds.append(noted)

    def begin_after(self, round: Round) -> None:
        """A snapshot has been taken at this round, by this process or another."""
        self._after_round = max(self._after_round, round.number)
        self._last_ms = max(self._last_ms, round.now_ms)
        while self._rounds and self._rounds[0].round <= round.number:
            self._rounds.popleft()

    def index(self) -> PodIndex:
        """Of the rounds since the last snapshot."""
        return PodIndex.of(
            self._after_round,
            [arrival for noted in self._rounds for arrival in noted.arrivals],
            (key for noted in self._rounds for key in noted.mentions),
            [wait for noted in self._rounds for wait in noted.waits],
        )
