"""The queue hierarchy: which queue takes a pod, and on what terms. It keeps no state of use."""

from functools import lru_cache

import msgspec

from berth.config.placement_rules import (
    NAMESPACE_TAG,
    PARENT_QUEUE_TAG,
    QUEUE_NAME,
    QUEUE_NAME_RULE,
    ROOT,
    Rule,
    User,
)
from berth.config.queues import Partition, Queue, Terms, parse_queues
from berth.config.settings import Config
from berth.model import keys
from berth.model.base import Frozen
from berth.model.objects import Namespace
from berth.model.pods import Pod
from berth.policy.applications import requested_queue
from berth.policy.queue_specs import QueueSpec, heritable, spec_of, unreadable_limit, with_namespace_limits
from berth.policy.users import user_of

# Holds applications that were found running and that no rule places. It has no limits.
RECOVERY_QUEUE = "root.@recovery@"
MAX_DEPTH = 64
_MOST_REASONS = 64
_FALLBACK = Rule(name="fixed", value="root.default")
_ONE_QUEUE = {"partitions": [{"name": "default", "queues": [{"name": "default", "submitacl": "*"}]}]}


class Placement(Frozen, frozen=True):
    """Exactly one of the two is set."""

    queue: str = ""
    rejection: str = ""


class _Request(Frozen, frozen=True):
    """All that the rules read of a pod."""

    queue: str
    user: User
    namespace: str
    parent_queue: str


def ancestors(path: str) -> tuple[str, ...]:
    """The path itself, then each parent up to the root."""
    names = path.split(".")
    return tuple(".".join(names[:length]) for length in range(len(names), 0, -1))


def top_of(path: str) -> str:
    """The name of the root's child that the queue is under."""
    return path.partition(".")[2].partition(".")[0]


class QueueTree:
    def __init__(self, partition: Partition) -> None:
        self.preemption_enabled = partition.preemption_enabled
        self.node_strategy = "pack" if partition.binpacking else None
        self._rules = partition.rules
        self._creates = any(rule.create for rule in self._rules)
        # The places of the rules that are only for listed users or groups, by each name; the others by None.
        self._rules_for: dict[tuple[str, str] | None, list[int]] = {}
        for place, rule in enumerate(self._rules):
            users, groups = rule.people.users, rule.people.groups
            listed = [
                *(("user", name) for name in users.listed),
                *(("group", name) for name in groups.listed),
            ]
            for key in listed if rule.allow and not (users.pattern or groups.pattern) else (None,):
                self._rules_for.setdefault(key, []).append(place)
        self._queues = {queue.path: queue for queue in partition.root.walk()}
        self.has_limits = any(queue.limits for queue in self._queues.values())
        self._placement = lru_cache(maxsize=4096)(self._place)
        self._spec = lru_cache(maxsize=16384)(self._build_spec)

    def configured(self) -> tuple[str, ...]:
        """Every configured queue, parents before their children."""
        return tuple(self._queues)

    def is_configured(self, path: str) -> bool:
        return path in self._queues

    def place(self, pod: Pod, namespace: Namespace | None, queue: str = "") -> Placement:
        """`queue` is what the pod's group asks for, which counts before the pod's own label."""
        parent_queue = namespace.annotations.get(keys.NAMESPACE_PARENT_QUEUE, "") if namespace else ""
        return self._placement(
            _Request(queue or requested_queue(pod), user_of(pod), pod.namespace, parent_queue)
        )

    def accepts(self, path: str) -> bool:
        """Whether the path is a configured leaf, or one that a rule could create."""
        return (self._creates or path in self._queues) and not self._why_no_leaf(path)

    def spec(self, path: str, namespace: Namespace | None, leaf: bool = True) -> QueueSpec:
        """Child templates and namespace annotations apply to created leaves, not to created parents."""
        return self._spec(path, None if path in self._queues else namespace, leaf)

    def specs(self, path: str, namespace: Namespace | None) -> tuple[QueueSpec, ...]:
        """A leaf's spec, then that of each parent up to the root."""
        return tuple(self.spec(above, namespace, leaf=above == path) for above in ancestors(path))

    def _build_spec(self, path: str, namespace: Namespace | None, leaf: bool) -> QueueSpec:
        if path == RECOVERY_QUEUE:
            return QueueSpec(path=path)
        inherited: dict[str, str] = {}
        template = Terms()
        for queue in reversed(self._lineage(path)):
            if queue.path == path:
                return spec_of(path, queue.terms, inherited, queue.limits)
            inherited = heritable(inherited | queue.terms.properties)
            if queue.template != Terms():
                template = queue.template
        if not leaf:
            return spec_of(path, Terms(), inherited)
        if namespace is None:
            return spec_of(path, template, inherited)
        spec = spec_of(path, with_namespace_limits(template, namespace), inherited)
        return msgspec.structs.replace(spec, unreadable_limit=unreadable_limit(namespace))

    def _lineage(self, path: str) -> list[Queue]:
        """The configured queues on the path, nearest first."""
        return [self._queues[above] for above in ancestors(path) if above in self._queues]

    def _place(self, request: _Request) -> Placement:
        keys = (None, ("user", request.user.name), *(("group", name) for name in request.user.groups))
        places = sorted({place for key in keys for place in self._rules_for.get(key, ())})
        for rule in (*(self._rules[place] for place in places), _FALLBACK):
            if not (found := self._usable(rule, request)).rejection:
                return found
        # Among many rules, those for other people would only bury the reason.
        told = (
            self._rules
            if len(self._rules) <= _MOST_REASONS
            else [self._rules[at] for at in places[:_MOST_REASONS]]
        )
        reasons = [f"{rule.name}: {self._usable(rule, request).rejection}" for rule in told]
        reasons.append(f"fallback: {found.rejection}")
        return Placement(rejection=f"no placement rule gives a usable queue ({'; '.join(reasons)})")

    def _usable(self, rule: Rule, request: _Request) -> Placement:
        found = self._apply(rule, request)
        reason = (
            found.rejection or self._why_no_leaf(found.queue) or self._why_denied(found.queue, request.user)
        )
        return Placement(rejection=reason) if reason else found

    def _apply(self, rule: Rule, request: _Request) -> Placement:
        if rule.people.include(request.user) != rule.allow:
            return Placement(rejection=f"its filter excludes user {request.user.name:.100}")
        name = _name_from(rule, request)
        if not name:
            return Placement(rejection=f"the pod has no {rule.value or 'queue label'}")
        if not name.startswith(f"{ROOT}.") and (rule.name, name) != ("fixed", ROOT):
            parent = self._apply(rule.parent, request) if rule.parent else Placement(ROOT)
            if parent.rejection:
                return parent
            name = f"{parent.queue}.{name if rule.name == 'fixed' else name.replace('.', '_dot_')}"
        if not rule.create and name not in self._queues:
            return Placement(rejection=f"queue {name:.200} does not exist")
        return Placement(name)

    def _why_no_leaf(self, path: str) -> str:
        names = path.split(".")
        if names[0] != ROOT or len(names) > MAX_DEPTH or not all(map(QUEUE_NAME.fullmatch, names)):
            return f"{path:.200} is not a path of up to {MAX_DEPTH} names, each of {QUEUE_NAME_RULE}"
        if RECOVERY_QUEUE in ancestors(path):
            return f"queue {RECOVERY_QUEUE} is reserved"
        nearest = self._lineage(path)[0]
        if nearest.path == path:
            return "" if nearest.leaf else f"queue {path} is not a leaf"
        return f"queue {path} cannot be created under the leaf {nearest.path}" if nearest.leaf else ""

    def _why_denied(self, path: str, user: User) -> str:
        allowed = any(acl.include(user) for queue in self._lineage(path) for acl in queue.submitters)
        return "" if allowed else f"user {user.name:.100} may not submit to {path}"


def _name_from(rule: Rule, request: _Request) -> str:
    if rule.name == "user":
        # Replaced here, so that a user named root.a cannot pick a queue by name.
        return request.user.name.lower().replace(".", "_dot_")
    if rule.name == "tag":
        tags = {NAMESPACE_TAG: request.namespace, PARENT_QUEUE_TAG: request.parent_queue}
        return tags.get(rule.value, "").lower()
    return request.queue.lower() if rule.name == "provided" else rule.value


def queue_tree(config: Config) -> QueueTree | None:
    """Users are ordered within a queue, so fair share without queues puts every pod in one."""
    document = _ONE_QUEUE if config.queues is None and config.fair_share is not None else config.queues
    return None if document is None else _tree(msgspec.json.encode(document))


@lru_cache(maxsize=8)
def _tree(document: bytes) -> QueueTree:
    return QueueTree(parse_queues(msgspec.json.decode(document)))
