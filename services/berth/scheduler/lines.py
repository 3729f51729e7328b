"""A line: waiting pods for which one attempt speaks."""

from collections.abc import Hashable

from sortedcontainers import SortedList

from berth.model.state import PodState
from berth.scheduler.roster import App

# Plain: pods of one shape. Held: one pod with room held for it. Gang: a gang's unplaced placeholders.
PLAIN, HELD, GANG = range(3)

Ticket = tuple[int, int, str]
Report = tuple[str, str]
# For a line under a limit: the pods that it leaves room for, and what stops the next one.
Allowance = tuple[dict[str, None], str]


def ticket_of(state: PodState) -> Ticket:
    return (state.pod.created_ms, state.arrival, state.pod.uid)


def gang_line_key(app: App) -> Hashable:
    return (app, app.queue)


class Line:
    __slots__ = (
        "allowance",
        "app",
        "first",
        "host_stamp",
        "key",
        "kind",
        "priority",
        "queue",
        "reports",
        "tickets",
        "tried_at",
    )

    def __init__(self, key: Hashable, kind: int, app: App, priority: int) -> None:
        self.key = key
        self.kind = kind
        # Without queues a plain line spans applications, and this is merely one of them.
        self.app = app
        self.queue = app.queue
        self.priority = priority
        self.tickets: SortedList[Ticket] = SortedList()
        self.first: Ticket = (0, 0, "")
        # Its pods by the reason and message that they last got.
        self.reports: dict[Report, dict[str, None]] = {}
        self.allowance: Allowance = ({}, "")
        # The cluster's version when it last failed, if that is still to be trusted.
        self.tried_at = -1
        # For held room, its node's stamp at that time.
        self.host_stamp = -1

    @property
    def head(self) -> str:
        return self.first[2]

    def seniority(self) -> Ticket:
        """A gang stands where its first pod does, however late its placeholders were made."""
        if self.kind == GANG and (record := self.app.record) is not None:
            return (record.created_ms, record.arrival, "")
        return self.first

    def is_behind(self, place: tuple[int, int, int]) -> bool:
        """Room that is already held takes nothing from anyone."""
        return self.kind != HELD and (-self.priority, *self.seniority()[:2]) > place

    def add(self, ticket: Ticket, report: Report) -> None:
        if not self.reports or ticket < self.first:
            self.first = ticket
        self.tickets.add(ticket)
        self.reports.setdefault(report, {})[ticket[2]] = None

    def remove(self, ticket: Ticket, report: Report) -> None:
        self.tickets.remove(ticket)
        del self.reports[report][ticket[2]]
        if not self.reports[report]:
            del self.reports[report]
        if self.reports and ticket == self.first:
            self.first = self.tickets[0]
