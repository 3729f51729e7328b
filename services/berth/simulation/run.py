"""The virtual clock: it joins input, the simulated cluster and the deciders' real round loop."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from berth.bus.files import FileStore
from berth.bus.leader import SNAPSHOT_EVERY, Leader
from berth.bus.local import LocalLog, Store, complete
from berth.bus.memory import MemoryStore
from berth.bus.topics import EVENTS
from berth.config.settings import Config
from berth.model.commands import Command
from berth.model.errors import InputError
from berth.model.events import Event, Outcome
from berth.model.eviction import EvictionAdvice
from berth.simulation.cluster import SimulatedCluster
from berth.simulation.ledger import Ledger
from berth.simulation.patience import Patience

# Ends a run in which deciders keep setting timers and never act on them.
_MAX_IDLE_WAKES = 10_000


@contextmanager
def new_log(directory: Path | None) -> Iterator[Store]:
    """An empty log in the directory, or in memory."""
    if directory is None:
        yield MemoryStore()
        return
    with closing(FileStore(directory, writable=True, durable=False)) as store:
        if store.bounds(EVENTS).end:
            raise InputError(f"{directory} already holds a log; remove it or name another directory")
        yield store


class Simulation:
    """Events must come in time order. `now_ms`, `ledger` and `cluster` may be read at any point."""

    def __init__(
        self,
        config: Config,
        events: Iterable[Event],
        start_ms: int = 0,
        *,
        log: Store | None = None,
        cluster: SimulatedCluster | None = None,
        snapshot_every: int | None = None,
    ) -> None:
        """A log that is kept gets snapshots. One in memory gets them only if `snapshot_every` is given."""
        self.config = config
        self.start_ms = self.now_ms = start_ms
        self.cluster = cluster or SimulatedCluster(config)
        self.ledger = Ledger()
        self.log = MemoryStore() if log is None else log
        port = LocalLog(self.log)
        self._takes_snapshots = kept = snapshot_every is not None or not isinstance(self.log, MemoryStore)
        every = snapshot_every or SNAPSHOT_EVERY
        self.leaders = {
            service: Leader(port, service, config, snapshot_every=every, indexes=kept)
            for service in config.deciders
        }
        for leader in self.leaders.values():
            complete(leader.recover())
        self._input = iter(events)
        self._next_input = next(self._input, None)
        self._patience = Patience(config)
        self._idle_wakes = 0

    def run(self, until_ms: int | None = None) -> Iterator[Command]:
        """Every command, as it is issued."""
        for commands in self.instants(until_ms):
            yield from commands

    def instants(self, until_ms: int | None = None) -> Iterator[list[Command]]:
        """Plays one instant after another, and gives each one's commands once all is quiet."""
        now_ms: int | None = self.now_ms
        while now_ms is not None and (until_ms is None or now_ms <= until_ms):
            self.now_ms = now_ms
            self._take_input()
            commands = self._settle(force=False)
            now_ms = self._next_instant()
            while now_ms is None and (last_words := self._settle(force=True)):
                commands += last_words
                now_ms = self._next_instant()
            self.ledger.note_fullness(self.cluster.store)
            self.take_snapshots()
            yield commands
        if now_ms is not None and until_ms is not None:
            self.now_ms = max(self.now_ms, until_ms)

    def take_snapshots(self) -> None:
        """Not by age, as in a live run: a virtual hour may hold next to no work."""
        for leader in self.leaders.values() if self._takes_snapshots else ():
            if leader.snapshot_earned:
                complete(leader.snapshot())

    def _take_input(self) -> None:
        while self._next_input is not None and self._next_input.at_ms <= self.now_ms:
            self.cluster.observe(self._next_input)
            self._patience.progressed()
            self._next_input = next(self._input, None)

    def _settle(self, force: bool) -> list[Command]:
        """Later deciders get their turn only when those before them have nothing left to do."""
        commands: list[Command] = []
        self._publish()
        waiting = deque(self.leaders)
        while waiting:
            step = complete(self.leaders[waiting[0]].step(self.now_ms, force=force))
            if step is not None and step.decisions:
                for decision in step.decisions:
                    self._patience.note_decision(waiting[0], decision)
                    if isinstance(decision, Command):
                        commands.append(decision)
                        self.ledger.note_command(decision)
                        self.cluster.submit(decision)
                    elif isinstance(decision, EvictionAdvice):
                        self.ledger.advice.append(decision)
                self._publish()
                waiting = deque(self.leaders)
            elif step is None or (step.round.limit):
                waiting.popleft()
        return commands

    def _publish(self) -> None:
        if events := self.cluster.advance(self.now_ms):
            self.log.append(EVENTS, events)
            self.ledger.note_events(events)
            for event in events:
                if isinstance(event, Outcome):
                    self._patience.note_outcome(event)

    def _next_instant(self) -> int | None:
        deadlines = {
            service: due_ms
            for service, leader in self.leaders.items()
            if (due_ms := leader.next_deadline()) is not None and due_ms > self.now_ms
        }
        certain = [] if self._next_input is None else [self._next_input.at_ms]
        if (due_ms := self.cluster.next_due()) is not None:
            certain.append(due_ms)
        self._idle_wakes = 0 if certain else self._idle_wakes + 1
        hopeful = any(self._patience.waits_for(service, self.now_ms) for service in deadlines)
        if certain or (hopeful and self._idle_wakes < _MAX_IDLE_WAKES):
            return min([*certain, *deadlines.values()])
        return None
