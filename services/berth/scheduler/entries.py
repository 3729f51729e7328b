"""An entry of the scheduling queue: waiting pods for which one try speaks."""

from collections.abc import Hashable
from enum import Enum
from math import inf
from typing import Any

from sortedcontainers import SortedList

from berth.planner.blocked import Reserved
from berth.scheduler.workloads import Workload

Ticket = tuple[int, int, str]
# What the queue orders say of a job, the first being its priority.
Rank = tuple[int, ...]
# A job's rank, creation time and place in the order of appearance.
Position = tuple[Rank, int, int]
Report = tuple[str, str]
# No pod's ticket is before the one, or after the other.
BEFORE_ALL: Ticket = (-(2**64), 0, "")
AFTER_ALL: Ticket = (2**64, 0, "")


class EntryKind(Enum):
    PODS = "pods of one shape, each a job of its own"
    DAEMONS = "the same for daemon pods, which can run nowhere else and so go first"
    NOMINEE = "one pod that has room held for it"
    GANG = "a gang's pods, which are one job"


class Entry:
    __slots__ = (
        "allowed_up_to",
        "bookable",
        "first",
        "key",
        "kind",
        "lone",
        "pauses_left",
        "place",
        "queue",
        "rank",
        "reports",
        "reserved",
        "stays",
        "suspects",
        "tickets",
        "tried_at",
        "workload",
    )

    def __init__(self, key: Hashable, kind: EntryKind, workload: Workload, rank: Rank) -> None:
        self.key = key
        self.kind = kind
        # Whether each pod is a job of its own that holds no room.
        self.lone = kind in (EntryKind.PODS, EntryKind.DAEMONS)
        # Whether it is a job that asks for room which it does not have, and could have elsewhere.
        self.bookable = kind in (EntryKind.PODS, EntryKind.GANG)
        # Without queues an entry of lone pods spans workloads, and this is merely one of them.
        self.workload = workload
        self.queue = workload.queue
        self.rank = rank
        self.tickets: SortedList[Ticket] = SortedList()
        self.first: Ticket = (0, 0, "")
        # Those of its pods that have a time limit, by how long they may take room.
        self.stays: SortedList[tuple[int, Ticket]] | None = None
        # Its pods by the reason and message that they last got.
        self.reports: dict[Report, dict[str, None]] = {}
        # At its last report: the last of its pods that quota had room for. And the pods filed since.
        self.allowed_up_to = AFTER_ALL
        self.suspects: dict[Ticket, None] = {}
        # Where it stands when quota is shared out, until it changes.
        self.place: tuple[Any, ...] | None = None
        # The cluster's version when it was last blocked, if that is still to be trusted.
        self.tried_at = -1
        # How many more rounds may end while nodes are judged for its first turn. They may keep changing.
        self.pauses_left = 200
        # The booking that it was last blocked by, if it was one.
        self.reserved: Reserved | None = None

    @property
    def head(self) -> str:
        return self.first[2]

    @property
    def shortest(self) -> str:
        return self.stays[0][1][2] if self.stays else self.head

    @property
    def stay_ms(self) -> float:
        """For how long its shortest job may take room."""
        if not self.stays:
            return inf
        if self.kind is not EntryKind.GANG:
            return self.stays[0][0]
        return self.stays[-1][0] if len(self.stays) == len(self.tickets) else inf

    @property
    def has_placeholders(self) -> bool:
        return self.kind is EntryKind.GANG and bool(self.workload.placeholders)

    @property
    def is_counted(self) -> bool:
        """Whether its start would count against a limit on running applications."""
        return self.queue is not None and self.workload.starts and self.queue.counts_applications

    @property
    def steps(self) -> int:
        """About what it costs to ask the planner about it."""
        return 300 + 60 * len(self.tickets) if self.kind is EntryKind.GANG else 100

    @property
    def job_key(self) -> str:
        """That of its first job."""
        return self.workload.key if self.kind is EntryKind.GANG else self.head

    @property
    def priority(self) -> int:
        return -self.rank[0]

    def seniority(self) -> Ticket:
        """A gang stands where its first pod does, however late its placeholders were made."""
        if self.kind is EntryKind.GANG and (record := self.workload.record) is not None:
            return (record.created_ms, record.arrival, "")
        return self.first

    def is_behind(self, position: Position) -> bool:
        """Room that is already held takes nothing from anyone, and a daemon pod waits for nobody."""
        return self.bookable and (self.rank, *self.seniority()[:2]) > position

    def add(self, ticket: Ticket, report: Report, stay_ms: int | None) -> None:
        if stay_ms is not None:
            self.stays = self.stays or SortedList()
            self.stays.add((stay_ms, ticket))
        if not self.reports or ticket < self.first:
            self.first = ticket
        self.tickets.add(ticket)
        self.suspects[ticket] = None
        self.reports.setdefault(report, {})[ticket[2]] = None

    def remove(self, ticket: Ticket, report: Report, stay_ms: int | None) -> None:
        if self.stays and stay_ms is not None:
            self.stays.remove((stay_ms, ticket))
        self.suspects.pop(ticket, None)
        alike = self.reports[report]
        del alike[ticket[2]]
        if not alike:
            del self.reports[report]
        if ticket != self.first:
            self.tickets.remove(ticket)
            return
        self.tickets.pop(0)
        if self.reports:
            self.first = self.tickets[0]
