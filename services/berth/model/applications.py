"""What the scheduler remembers of applications. It logs each change beside its commands."""

from berth.model.base import EMPTY, Frozen, Map

RESERVING = "Reserving"
RUNNING = "Running"
RELEASED = "Released"
FAILED = "Failed"
INVALID = "Invalid"
PLACEHOLDERS_REFUSED = "PlaceholdersRefused"


class Gang(Frozen, frozen=True, kw_only=True):
    """An application's reservation."""

    phase: str
    """Reserving, Running, Released (its pods go one by one), Failed or Invalid."""
    task_groups: str
    """The task groups annotation, as written."""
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
    """When its placeholders time out. Null while it holds nothing."""
    idle_ms: int | None = None
    """Since when it has had placeholders but no other pod."""
    reason: str = ""
    """For Failed, the reason that its pods are failed with. PlaceholdersRefused if it does without them."""
    message: str = ""
    """Why it is Released, Failed or Invalid."""

    @property
    def is_live(self) -> bool:
        """Whether its pods are still scheduled as a gang."""
        return self.phase in (RESERVING, RUNNING)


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
    """Null unless a pod declared task groups."""

    @property
    def workload(self) -> str:
        return f"{self.namespace}/{self.key}"
