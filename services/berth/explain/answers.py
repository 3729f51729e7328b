"""What an explanation is made of. As JSON, these are the output of `berth why` and of the console."""

import msgspec

from berth.model.commands import RankedPod


class Answer(msgspec.Struct, frozen=True, rename="camel"):
    """Field names are written in camelCase."""


class Blocker(Answer, frozen=True):
    """The nodes whose first failed rule gives this reason."""

    rule: str
    reason: str
    count: int
    nodes: list[str]


class NearNode(Answer, frozen=True):
    node: str
    short: dict[str, int]
    message: str


class Remedy(Answer, frozen=True):
    """Changes after which the fit function accepts the pod, and of which none can be left out."""

    kind: str
    """pod, cluster, both or node."""
    node: str
    changes: list[str]
    message: str


class Diagnosis(Answer, frozen=True):
    pod: str
    """Whose fit this is. For a member of a gang, it may be a placeholder's."""
    message: str
    nodes: int
    fits: int
    blockers: list[Blocker]
    nearest: list[NearNode]
    remedies: list[Remedy]


class Candidate(Answer, frozen=True):
    node: str
    total: float
    scores: dict[str, float]


class Choice(Answer, frozen=True):
    """A Bind, judged from the state just before it."""

    node: str
    reason: str
    message: str
    nodes: int
    fits: int
    chosen: Candidate | None
    runners_up: list[Candidate]
    blockers: list[Blocker]


class Eviction(Answer, frozen=True):
    at: float
    by: str
    """The preemptor's namespace/name, the evictor or the autoscaler."""
    reason: str
    node: str
    message: str
    advice_only: bool
    signal: str
    ranking: tuple[RankedPod, ...]


class Hold(Answer, frozen=True):
    node: str
    waits_for: list[str]


class GroupStatus(Answer, frozen=True):
    name: str
    min_member: int
    reserved: int
    """Placeholders on a node."""
    unplaced: int
    """Placeholders without one."""
    running: int
    waiting: int


class GangStatus(Answer, frozen=True):
    application: str
    namespace: str
    queue: str
    phase: str
    style: str
    message: str
    timeout_in: float | None
    groups: list[GroupStatus]
    job: str = ""


class Line(Answer, frozen=True):
    """One line of a pod's history."""

    at: float
    type: str
    message: str


class Namesake(Answer, frozen=True):
    uid: str
    pod: str
    at: float


class JobReservation(Answer, frozen=True):
    nodes: list[str]
    start: float | None
    """When its room will be free at the latest. Null if pods without a time limit are in the way."""
    lapses: float | None
    """With no start, when the room that is kept for it is let go."""


class JobRow(Answer, frozen=True, kw_only=True):
    job: str
    kind: str
    """Gang or Pod."""
    pods: list[str]
    state: str
    reason: str
    queue: str
    priority: int
    position: int | None
    """Among the jobs that wait in its queue, from 1. Null if it is gated or can never fit."""
    expected_start: float | None
    """For a job that runs, when it started."""
    expected_end: float | None
    reservation: JobReservation | None


class JobStanding(Answer, frozen=True):
    job: JobRow
    reserved: str
    """If it would fit now but for another job's reservation, a sentence that says so."""
    behind: list[str]
    """The first of the waiting jobs that go before it."""
    behind_count: int
    waits_for: list[str]
    """The first of the running jobs whose ends it waits for."""
    waits_for_count: int


class Explanation(Answer, frozen=True, kw_only=True):
    pod: str
    uid: str
    status: str
    summary: str
    node: str
    queue: str
    priority: int
    requests: dict[str, int]
    start_ms: int
    """The log's start, from which every `at` counts seconds."""
    at: float
    notes: list[str]
    diagnosis: Diagnosis | None
    hold: Hold | None
    gang: GangStatus | None
    autoscaler: str
    choice: Choice | None
    eviction: Eviction | None
    history: list[Line]
    namesakes: list[Namesake]
    job: JobStanding | None = None
