"""Every kind of fault, and the seeded dice that say when one strikes."""

from collections import Counter
from enum import Enum
from random import Random


class Fault(Enum):
    """Its name for people, and its chance at each opportunity."""

    DECIDER_CRASH = "decider crash", 0.015
    DECIDER_LAG = "decider lag", 0.03
    STALE_DECIDER = "stale decider", 0.015
    SINK_CRASH = "sink crash", 0.01
    SINK_STOP = "sink stopped", 0.005
    STALE_SINK = "stale sink", 0.015
    SLOW_OUTCOME = "slow outcome", 0.1
    SOURCE_CRASH = "source crash", 0.01
    STALE_SOURCE = "stale source", 0.015
    WATCH_LAG = "watch lag", 0.04
    RELIST = "relist", 0.02
    DUPLICATE_EVENT = "duplicate event", 0.05
    SLOW_CALL = "slow call", 0.06
    DUPLICATE_CALL = "duplicate call", 0.03
    LOST_CALL = "lost call", 0.03
    LOST_REPLY = "lost reply", 0.04
    LATE_WRITE = "late write", 0.04
    REFUSAL = "refused call", 0.04
    OUTAGE = "API server outage", 0.004
    NAMESAKE = "pod recreated under a call", 0.04
    TRIM = "log trimmed", 0.01
    BACKUP = "etcd backed up", 0.1
    RESTORE = "etcd restored", 0.02
    ENDLESS_LIST = "list that never ends", 0.004
    FORGED_CLAIM = "forged claim", 0.004
    FORGED_OUTCOME = "forged outcome", 0.02
    RUBBISH = "rubbish event", 0.01
    NEWER_EVENT = "newer event", 0.004
    ODD_POD = "odd pod", 0.01

    def __init__(self, label: str, chance: float) -> None:
        self.label = label
        self.chance = chance


class Dice:
    """Each seed leaves some faults out and makes others common, as an even mix hides rare pairings."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.stormy = True
        self.counts: Counter[str] = Counter()
        self._chances = {fault.label: fault.chance * random.choice((0, 1, 1, 3)) for fault in Fault}

    def favours(self, fault: Fault) -> bool:
        return self._chances[fault.label] > fault.chance

    def strikes(self, fault: Fault) -> bool:
        if not self.stormy or self.random.random() >= self._chances[fault.label]:
            return False
        self.counts[fault.label] += 1
        return True

    def delay_ms(self, longest_seconds: int) -> int:
        """Mostly short, and from few values, so that things coincide."""
        return self.random.choice((100, 500, 1000, 2000, 250 * longest_seconds, 1000 * longest_seconds))
