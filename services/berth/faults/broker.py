"""The log that all processes share, and each process's fallible connection to it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from berth.bus.local import LocalLog, complete
from berth.bus.log import Bounds, Committer
from berth.bus.memory import MemoryStore
from berth.bus.records import Logged
from berth.bus.topics import SINK
from berth.bus.trimming import plan_trim
from berth.faults.dice import Dice, Fault
from berth.model.errors import UnavailableError


class InjectedCrash(UnavailableError):
    """Ends a process, and leaves it unsure whether its last write landed."""


class Broker(MemoryStore):
    def __init__(self, appended: Callable[[Sequence[Logged]], None]) -> None:
        super().__init__()
        self.untrimmed = MemoryStore()
        self.generations: Counter[str] = Counter()
        self.writes = 0
        self._appended = appended

    def append(self, topic: str, records: Sequence[Logged]) -> int:
        self.writes += 1
        self.untrimmed.append(topic, records)
        self._appended(records)
        return super().append(topic, records)

    def trim_all_it_may(self) -> None:
        # Until a sink has saved an offset, only the window protects its commands, and this keeps none.
        if self.load_offsets(SINK):
            for cut in complete(plan_trim(LocalLog(self), keep_ms=0)):
                self.trim(cut.topic, cut.offset)


class Connection(LocalLog):
    """The process can crash before any call, and between any write and its acknowledgement."""

    def __init__(self, broker: Broker, dice: Dice, crash: Fault) -> None:
        super().__init__(broker)
        self.generations = broker.generations
        self._dice = dice
        self._crash = crash

    def may_crash(self) -> None:
        if self._dice.strikes(self._crash):
            raise InjectedCrash(self._crash.label)

    async def append(self, topic: str, records: Sequence[Logged]) -> int:
        self.may_crash()
        first = await super().append(topic, records)
        self.may_crash()
        return first

    async def bounds(self, topic: str) -> Bounds:
        self.may_crash()
        return await super().bounds(topic)

    async def fence(self, name: str) -> Committer:
        committer = await super().fence(name)
        self.may_crash()
        return committer

    async def save_offsets(self, service: str, offsets: Mapping[str, int]) -> None:
        self.may_crash()
        await super().save_offsets(service, offsets)
        self.may_crash()
