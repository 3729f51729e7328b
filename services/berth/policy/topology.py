"""What a pod asks of the network's topology, read from Kueue's annotations."""

from functools import lru_cache

from berth.model.base import Frozen, Map
from berth.model.errors import InputError
from berth.model.keys import KUEUE, KUEUE_POD_SET
from berth.model.pods import Pod
from berth.policy.applications import controller_of
from berth.policy.ownership import parse_bool

REQUIRED = f"{KUEUE}podset-required-topology"
PREFERRED = f"{KUEUE}podset-preferred-topology"
UNCONSTRAINED = f"{KUEUE}podset-unconstrained-topology"
SLICE_LEVEL = f"{KUEUE}podset-slice-required-topology"
SLICE_SIZE = f"{KUEUE}podset-slice-size"
GROUP = f"{KUEUE}podset-group-name"
_HONOURED = (REQUIRED, PREFERRED, UNCONSTRAINED, SLICE_LEVEL, SLICE_SIZE, GROUP)

_RANK_LABELS = (
    f"{KUEUE}pod-group-pod-index",
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "volcano.sh/task-index",
    "apps.kubernetes.io/pod-index",
)
_JOB_INDEX_LABEL = "jobset.sigs.k8s.io/job-index"
# Each tells the pod templates of one workload apart.
_TEMPLATE_LABELS = (
    f"{KUEUE}podset",
    "training.kubeflow.org/replica-type",
    "jobset.sigs.k8s.io/replicatedjob-name",
    "ray.io/group",
)
_FAMILY_LABELS = (f"{KUEUE}pod-group-name", "leaderworkerset.sigs.k8s.io/group-key")
_MAX_DIGITS = 9


class Request(Frozen, frozen=True):
    """Levels are node labels. With neither a required nor a preferred one, it is unconstrained."""

    required: str = ""
    preferred: str = ""
    slice_level: str = ""
    slice_size: int = 0
    group: str = ""

    @property
    def levels(self) -> tuple[str, ...]:
        """Those that it names, in the order that they must have."""
        return tuple(filter(None, (self.required or self.preferred, self.slice_level)))


def asks_for_topology(pod: Pod) -> bool:
    return bool(pod.annotations) and bool(_asked(pod.annotations))


def topology_marks(pod: Pod) -> object:
    """Equal for pods that ask the same and, rank aside, of the same fellows."""
    return asks_for_topology(pod) and (_asked(pod.annotations), template_name(pod))


def request_of(pod: Pod) -> Request | None:
    """Raises InputError for annotations that make no sense."""
    return _parse(_asked(pod.annotations)) if asks_for_topology(pod) else None


def levels_for(request: Request, hierarchies: list[tuple[str, ...]]) -> tuple[str, ...]:
    """The first hierarchy that has the request's levels. Raises InputError if none does."""
    named = request.levels
    if not named:
        return ()
    for levels in hierarchies:
        if set(named) <= set(levels):
            if levels.index(named[0]) > levels.index(named[-1]):
                raise InputError(f"the slices' level {named[-1]} is wider than the level {named[0]}")
            return levels
    known = "; ".join(", ".join(levels) for levels in hierarchies)
    hint = f"the levels are {known}" if known else "set topology.levels or create a Kueue Topology"
    raise InputError(f"no topology has the level {' and '.join(repr(n[:320]) for n in named)}: {hint}")


def rank_of(pod: Pod) -> tuple[int, int] | None:
    """The index of its Job in a JobSet, and its own."""
    texts = (pod.labels.get(key) or pod.annotations.get(key) for key in _RANK_LABELS)
    indexes = (_number(text) for text in texts if text)
    index = next((index for index in indexes if index is not None), None)
    return None if index is None else (_number(pod.labels.get(_JOB_INDEX_LABEL, "")) or 0, index)


def without_rank(labels: Map[str]) -> Map[str]:
    return Map({key: value for key, value in labels.items() if key not in _RANK_LABELS})


def family_of(pod: Pod) -> str:
    """Pods of no gang share a domain if they agree in this. As in Kueue, a Deployment's pods do not."""
    named = next((pod.labels[label] for label in _FAMILY_LABELS if label in pod.labels), "")
    apart = pod.owner is None or pod.owner.kind in ("ReplicaSet", "DaemonSet")
    return named or ("" if apart else controller_of(pod)) or pod.uid


def template_name(pod: Pod) -> str:
    return next((pod.labels[label] for label in _TEMPLATE_LABELS if label in pod.labels), "")


@lru_cache(maxsize=4096)
def _asked(annotations: Map[str]) -> Map[str]:
    def about_topology(key: str) -> bool:
        return key in _HONOURED or (key.startswith(KUEUE_POD_SET) and "topology" in key)

    return Map({key: value.strip() for key, value in annotations.items() if about_topology(key)})


@lru_cache(maxsize=1024)
def _parse(asked: Map[str]) -> Request | None:
    for key, value in sorted(asked.items()):
        if key not in _HONOURED:
            raise InputError(f"Berth does not enforce {key}")
        if not value:
            raise InputError(f"{key} is empty")
    unconstrained = parse_bool(asked.get(UNCONSTRAINED, "false"))
    if unconstrained is None:
        raise InputError(f"{UNCONSTRAINED} is {asked[UNCONSTRAINED][:40]!r}, neither true nor false")
    modes = [key for key in (REQUIRED, PREFERRED) if key in asked] + [UNCONSTRAINED] * unconstrained
    if len(modes) > 1:
        raise InputError(f"{' and '.join(modes)} exclude each other")
    if (SLICE_LEVEL in asked) != (SLICE_SIZE in asked):
        raise InputError(f"{SLICE_LEVEL} and {SLICE_SIZE} must be set together")
    size = _number(asked.get(SLICE_SIZE, "")) or 0
    if SLICE_SIZE in asked and not size:
        raise InputError(f"{SLICE_SIZE} is {asked[SLICE_SIZE][:40]!r}, not a positive whole number")
    if GROUP in asked and not asked.keys() & {REQUIRED, PREFERRED}:
        raise InputError(f"{GROUP} needs {REQUIRED} or {PREFERRED}")
    if not modes and not size:
        return None
    required, preferred, slice_level, group = (
        asked.get(k, "") for k in (REQUIRED, PREFERRED, SLICE_LEVEL, GROUP)
    )
    return Request(required, preferred, slice_level, size, group)


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS else None
