"""The real sink, run as processes that crash, stop, freeze and overlap."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from berth.bus.log import GapError
from berth.bus.records import Logged
from berth.config.settings import Config
from berth.faults.broker import Broker, Connection
from berth.faults.dice import Dice, Fault
from berth.faults.loop import VirtualLoop
from berth.faults.network import Network
from berth.faults.referee import Referee
from berth.kube.calls import EVENTS, NO_REPLY, Call, Reply
from berth.model.errors import UnavailableError
from berth.model.events import Outcome
from berth.simulation.store import Store
from berth.sink.relay import Relay

T = TypeVar("T")


class _Unmonitored:
    def ready(self) -> None: ...

    def published(self, outcome: Outcome) -> None: ...

    def backlog(self, open_commands: int, deferred: int) -> None: ...

    def call_failed(self, call: Call, reply: Reply) -> None: ...

    def event_dropped(self) -> None: ...


class _Limiter:
    """The sink's own limiter reads the wall clock."""

    def __init__(self, qps: float) -> None:
        self._qps = qps
        self._second = self._calls = 0

    async def acquire(self) -> None:
        now = asyncio.get_running_loop().time()
        if int(now) > self._second:
            self._second, self._calls = int(now), 0
        elif self._calls >= self._qps:
            self._second, self._calls = self._second + 1, 0
            await asyncio.sleep(self._second - now)
        self._calls += 1


class _Process(Connection):
    """One sink with its event loop, and its ports to the log and the cluster."""

    def __init__(self, store: Store, broker: Broker, network: Network, referee: Referee, dice: Dice) -> None:
        super().__init__(broker, dice, Fault.SINK_CRASH)
        self.loop = VirtualLoop(lambda: store.now_ms)
        self.stop = asyncio.Event()
        self.frozen_until_ms = 0
        self.killed = False
        self._truth = store
        self._network = network
        self._referee = referee
        # How many restores there had been when it last had cause to suspect one, and last went unanswered.
        self._warned_after, self._unvouched_after = referee.restores, -1
        self._waits: dict[str, list[tuple[int, asyncio.Future[None]]]] = {}

    def start(self, config: Config, term: int) -> None:
        async def serve() -> None:
            limiter = _Limiter(config.sink.qps)
            relay = Relay(
                self,
                self,
                limiter,
                config,
                _Unmonitored(),
                lambda: self._truth.now_ms,
                term,
                unvouched=self._unvouched,
            )
            await relay.run(self.stop)

        self.task = self.loop.create_task(serve())

    def run(self) -> None:
        for topic, waits in self._waits.items():
            while waits and waits[0][0] != self.store.bounds(topic).end:
                self._resolve(waits.pop(0)[1], None)
        self.loop.run_forever()

    def end(self) -> None:
        self.killed = True
        self.task.cancel()
        self.loop.run_forever()
        self.loop.close()

    async def send(self, call: Call) -> Reply:
        reply: asyncio.Future[Reply] = self.loop.create_future()
        if not self.killed:
            restores = self._referee.restores
            if call.writes and (self._warned_after < restores or self._unvouched_after == restores):
                self._referee.sent_blind(call.name)
            self._network.carry(call, partial(self._resolve, reply))
            self.killed = self._dice.strikes(Fault.SINK_CRASH)
        if (await reply).status <= NO_REPLY and call.resource != EVENTS:
            self._warned_after = self._referee.restores
        return reply.result()

    def _unvouched(self) -> None:
        self._unvouched_after = self._referee.restores

    async def append(self, topic: str, records: Sequence[Logged]) -> int:
        first: asyncio.Future[int] = self.loop.create_future()
        if not self.killed:
            self.may_crash()
            delay_ms = self._dice.delay_ms(3) if self._dice.strikes(Fault.SLOW_OUTCOME) else 0
            self._truth.after(delay_ms, lambda: self._resolve(first, self.store.append(topic, records)))
            self.may_crash()
        return await first

    async def wait_beyond(self, topic: str, offset: int, seconds: float) -> None:
        """Waits without a timeout, as polls that find nothing would take most of a run."""
        if self.store.bounds(topic).end == offset:
            grown: asyncio.Future[None] = self.loop.create_future()
            self._waits.setdefault(topic, []).append((offset, grown))
            await grown

    def _resolve(self, future: asyncio.Future[T], value: T) -> None:
        if not future.done():
            future.set_result(value)


class Sinks:
    def __init__(
        self,
        store: Store,
        broker: Broker,
        network: Network,
        referee: Referee,
        config: Config,
        dice: Dice,
        note: Callable[[str], None],
    ) -> None:
        self._store = store
        self._config = config
        self._dice = dice
        self._note = note
        self._spawn = partial(_Process, store, broker, network, referee, dice)
        self._processes: list[_Process] = []
        self._leader: _Process | None = None
        self._terms = 0
        self._elect()

    @property
    def steady(self) -> bool:
        return self._processes == [self._leader] and not self._processes[0].stop.is_set()

    def next_due(self) -> int | None:
        times = (process.frozen_until_ms or process.loop.due_ms for process in self._processes)
        return min((time for time in times if time is not None), default=None)

    def disturb(self) -> None:
        leader, dice = self._leader, self._dice
        if leader is None:
            return
        if dice.strikes(Fault.SINK_STOP):
            self._note("the sink is asked to stop")
            leader.stop.set()
        elif dice.strikes(Fault.STALE_SINK):
            leader.frozen_until_ms = self._store.now_ms + dice.delay_ms(60)
            self._replace(f"freezes until {leader.frozen_until_ms / 1000:g}")

    def run(self) -> None:
        for process in list(self._processes):
            if process.frozen_until_ms <= self._store.now_ms:
                process.frozen_until_ms = 0
                process.run()
                if process.killed or process.task.done():
                    self._bury(process)

    def close(self) -> None:
        for process in self._processes:
            process.end()

    def _bury(self, process: _Process) -> None:
        error = process.task.exception() if process.task.done() else None
        self._processes.remove(process)
        process.end()
        # A trim takes no account of a sink that has been replaced.
        overtaken = isinstance(error, GapError) and process is not self._leader
        if error is not None and not (overtaken or isinstance(error, UnavailableError)):
            raise error
        if process is self._leader:
            self._replace("ends")

    def _replace(self, why: str) -> None:
        self._note(f"sink {self._terms} {why}")
        self._leader = None
        self._store.after(self._dice.delay_ms(15), self._elect)

    def _elect(self) -> None:
        self._terms += 1
        self._note(f"sink {self._terms} starts")
        self._leader = self._spawn()
        self._leader.start(self._config, self._terms)
        self._processes.append(self._leader)
