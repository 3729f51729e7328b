"""What the scheduler remembers of applications. It logs each change beside its commands."""

from berth.model.base import EMPTY, Frozen, Map

WAITING = "Waiting"
RESERVING = "Reserving"
RUNNING = "Running"
RELEASED = "Released"
FAILED = "Failed"
INVALID = "Invalid"
PLACEHOLDERS_REFUSED = "PlaceholdersRefused"


class Quorum(Frozen, frozen=True, kw_only=True):
    """What the gang of a PodGroup, or of berth/gang, needs. Members that have succeeded are taken off."""

    minimum: int
    """How many members must run together."""
    role_minimums: Map[int] = EMPTY
    """How many of those must have each role."""
    places: Map[int] = EMPTY
    """For each role, how many of its present members make up the minimum. The others are surplus."""
    whole: bool = True
    """Whether it is evicted whole, where no member says otherwise."""
    required_level: str = ""
    """A node label of which all its members must share one value."""


class Gang(Frozen, frozen=True, kw_only=True):
    """An application's reservation."""

    phase: str
    """Waiting, Reserving, Running, Released (its pods go one by one), Failed or Invalid."""
    task_groups: str
    """The task groups annotation, as written. Empty in other dialects."""
    parameters: str = ""
    """The scheduling policy annotation, as written."""
    originator_uid: str = ""
    """The pod that declared the task groups."""
    priority: int = 0
    """That pod's priority."""
    attempt: int = 0
    """Counts the batches of placeholders created, so that a replacement gets a new name."""
    taken: Map[int] = EMPTY
    """For each group, how many of its places members have used or given up."""
    deadline_ms: int | None = None
    """When its placeholders time out. Null while it holds nothing. With a quorum, when a half start ends."""
    idle_ms: int | None = None
    """Since when it has had placeholders but no other pod."""
    reason: str = ""
    """For Failed, the reason that its pods are failed with. PlaceholdersRefused if it does without them."""
    message: str = ""
    """Why it is Waiting, Released, Failed or Invalid."""
    quorum: Quorum | None = None
    """Null for task groups, and until its group has been read."""

    @property
    def is_live(self) -> bool:
        """Whether its pods are still scheduled as a gang."""
        return self.phase in (WAITING, RESERVING, RUNNING)


class Application(Frozen, frozen=True, kw_only=True):
    """Pods that share a queue and, with task groups, a reservation. It ends with its last pod."""

    key: str
    """The application id; a generated one has a suffix that tells its queues and gangs apart."""
    namespace: str
    """The namespace of its first pod."""
    queue: str = ""
    """Its leaf queue's path. Empty without queues."""
    created_ms: int = 0
    """Its first pod's creation time."""
    arrival: int = 0
    """Its first pod's place in the order of appearance."""
    gang: Gang | None = None
    """Null unless a pod declared task groups or joined a group."""

    @property
    def workload(self) -> str:
        return f"{self.namespace}/{self.key}"
