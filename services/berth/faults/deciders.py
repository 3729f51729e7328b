"""The real round loop of one decider, with a standby, run as processes that crash, lag and freeze."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from berth.bus.leader import Leader
from berth.bus.local import complete
from berth.bus.log import FencedError, GapError, NewerFormatError
from berth.bus.topics import EVENTS, commands_topic
from berth.config.settings import Config
from berth.faults.broker import Broker, Connection, InjectedCrash
from berth.faults.dice import Dice, Fault
from berth.model.rounds import SCHEDULER
from berth.simulation.store import Store


class Seat:
    """The place of one service's leader."""

    def __init__(
        self,
        service: str,
        store: Store,
        broker: Broker,
        config: Config,
        dice: Dice,
        note: Callable[[str], None],
    ) -> None:
        self.service = service
        self.leader: Leader | None = None
        self._store = store
        self._broker = broker
        self._dice = dice
        self._note = note
        self._spawn = partial(
            Leader,
            Connection(broker, dice, Fault.DECIDER_CRASH),
            service,
            config,
            limit=dice.random.choice((3, 2000, 2000)),
            max_inputs=dice.random.choice((7, 20_000, 20_000, 20_000)),
            snapshot_every=dice.random.choice((60, 200)),
        )
        self._standby: Leader | None = None
        self._snapshot: Coroutine[Any, Any, None] | None = None
        self._due_ms: int | None = 0
        self._away_until_ms = 0
        self._inputs = (EVENTS,) if service == SCHEDULER else (EVENTS, commands_topic(SCHEDULER))
        self._input_seen = 0

    def next_due(self) -> int | None:
        return self._away_until_ms or self._due_ms

    def run(self) -> None:
        now_ms = self._store.now_ms
        if now_ms < self._away_until_ms:
            return
        arrived = sum(self._broker.bounds(topic).end for topic in self._inputs)
        due = self._away_until_ms or (self._due_ms is not None and self._due_ms <= now_ms)
        if due or arrived != self._input_seen:
            self._away_until_ms, self._input_seen = 0, arrived
            try:
                self._work(self.leader or self._take_over())
            except InjectedCrash:
                self._vacate("crashes")
            except NewerFormatError:
                self._vacate("stops at a newer event")

    def close(self) -> None:
        if self._snapshot is not None:
            self._snapshot.close()
            self._snapshot = None

    def _take_over(self) -> Leader:
        standby, self._standby = self._standby, None
        try:
            complete((leader := standby or self._spawn()).recover())
        except GapError:
            # A trim takes no account of a standby, which then starts again from a snapshot.
            if standby is None:
                raise
            complete((leader := self._spawn()).recover())
        self._note(f"a new {self.service} leads from round {leader.machine.round.number}")
        self.leader = leader
        return leader

    def _work(self, leader: Leader) -> None:
        dice, now_ms = self._dice, self._store.now_ms
        step = complete(leader.step(now_ms))
        self._due_ms = leader.next_deadline() if step is None else now_ms
        # As in a live run, a snapshot is written while rounds go on.
        if (snapshot := self._snapshot) is not None:
            self._snapshot = None
            complete(snapshot)
        elif step is not None and leader.snapshot_due:
            self._snapshot = leader.snapshot()
        if step is None:
            return
        if dice.strikes(Fault.DECIDER_LAG):
            self._away_until_ms = now_ms + dice.delay_ms(30)
        elif dice.strikes(Fault.STALE_DECIDER):
            self._vacate("freezes")
            self._store.after(self._away_until_ms - now_ms + dice.delay_ms(30), partial(self._wake, leader))
        elif dice.stormy and dice.random.random() < 0.02:
            self._follow()

    def _follow(self) -> None:
        self._standby = self._standby or self._spawn()
        try:
            while complete(self._standby.follow()):
                pass
        except (InjectedCrash, GapError):
            self._standby = None

    def _vacate(self, why: str) -> None:
        self._note(f"the {self.service} {why}")
        self.close()
        self.leader = None
        self._away_until_ms = self._store.now_ms + self._dice.delay_ms(15)

    def _wake(self, stale: Leader) -> None:
        """It goes on as if it still led."""
        self._note(f"a frozen {self.service} wakes")
        with suppress(FencedError, InjectedCrash, GapError, NewerFormatError):
            if self._dice.random.random() < 0.3:
                complete(stale.snapshot())
            complete(stale.step(self._store.now_ms, force=True))
