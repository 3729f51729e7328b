"""What a log's world asked of Berth, with all that Berth itself brought about taken out."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.commands import (
    DRAIN_TAINT,
    Bind,
    CreatePlaceholder,
    DeletePlaceholder,
    Evict,
    FailPod,
    ScaleGroup,
)
from berth.model.devices import ResourceClaim, ResourceClaimTemplate
from berth.model.events import Outcome
from berth.model.keys import RUN_SECONDS
from berth.model.nodes import NODE_GROUP_LABEL, Node
from berth.model.objects import Budget, Item, NodeGroup, Object, key_of, object_key
from berth.model.pods import Pod
from berth.model.records import Decision
from berth.model.scaling import LOCAL
from berth.model.storage import Claim, Volume
from berth.model.usage import Usage
from berth.state.claims import as_declared
from berth.state.world import World


class Arrival(NamedTuple):
    """An object that appears, changes or goes, or a usage sample."""

    at_ms: int
    item: Item | Usage
    gone: bool = False


@dataclass(slots=True)
class Life:
    """When a recorded pod started and ended. An end that Berth caused is left out."""

    first: Pod
    given: Pod
    """The last version that is input."""
    started_ms: int | None = None
    terminating_ms: int | None = None
    gone_ms: int | None = None
    phase: str = ""
    """Succeeded or Failed, if it finished and was not deleted."""
    assigned: bool = False
    ended_by: str = ""
    """The command of Berth's that ended it."""
    ended_ms: int | None = None
    """When that command was seen to take effect."""
    linger_ms: int | None = None
    """How long it then took to go."""
    last_phase: str = ""
    """Succeeded or Failed, if it left by finishing, whoever ended it."""
    left_ms: int = 0
    kept_ms: int | None = None
    """How long after finishing it was deleted."""
    evicted: bool = False
    replaces: str = ""
    """The evicted pod that its controller created it for."""
    replaced_by: str = ""
    arrived_ms: int = 0
    still_scripted: bool = False
    """Whether, after Berth has ended it, the input may yet say when it would have ended."""


class Workload:
    """It is told of every decision, and of every change in the recorded world once the window is open."""

    def __init__(self, world: World, was_bought: Callable[[Node], bool], *, shadow: bool) -> None:
        """`was_bought` knows the nodes that a simulated group made."""
        self.arrivals: list[Arrival] = []
        self.lives: dict[str, Life] = {}
        self._world = world
        self._shadow = shadow
        self._given: dict[tuple[type, str], Node | Object] = {}
        self._placeholders: set[str] = set()
        self._sizes: dict[str, int] = {}
        self._was_bought = was_bought
        # When a simulated cluster would answer each open ScaleGroup.
        self._answers_due: dict[str, int] = {}
        self._is_simulated = False
        self._members: defaultdict[str, set[str]] = defaultdict(set)
        # Berth's own: the UIDs of nodes that it bought and claims that it settled, and nodes that it removed.
        self._caused: set[str] = set()
        self._removed: set[str] = set()
        self._disturbed: set[str] = set()
        self._unreplaced: defaultdict[Hashable, deque[str]] = defaultdict(deque)

    def decided(self, decision: Decision) -> None:
        match decision:
            case CreatePlaceholder():
                self._placeholders.add(decision.pod_key)
            case Bind() if life := self.lives.get(decision.uid):
                life.assigned = True
                self._caused.update(binding.claim_uid for binding in decision.volumes)
                self._caused.update(claim.uid for claim in decision.claims if claim.uid)
            case Evict() | DeletePlaceholder() | FailPod():
                self._end(decision.uid, decision.id, evicts=isinstance(decision, Evict))
            case ScaleGroup() if decision.provider == LOCAL:
                self._sizes[decision.group] = decision.size
                lag_ms = round(1000 * self._world.config.simulation.lag_seconds)
                self._answers_due[decision.id] = decision.at_ms + lag_ms
                self._removed.update(decision.remove)
                for state in (state for node in decision.remove for state in self._world.pods_on(node)):
                    self._end(state.pod.uid, decision.id)

    def scaled(self, outcome: Outcome) -> None:
        """Only on a virtual clock does an answer come at the very millisecond."""
        self._is_simulated = self._answers_due.pop(outcome.command_id, None) == outcome.at_ms

    def failed(self, outcome: Outcome) -> None:
        life = self.lives.get(outcome.target)
        if life is None or life.ended_by != outcome.command_id:
            return
        life.ended_by, life.evicted = "", False
        life.terminating_ms = life.ended_ms
        if life.ended_ms is not None and life.linger_ms is not None:
            life.gone_ms, life.linger_ms = life.ended_ms + life.linger_ms, None

    def pod_arrived(self, at_ms: int, pod: Pod, *, at_opening: bool = False) -> None:
        pod = self._declared(at_ms, pod)
        host = self._world.get(Node, pod.node)
        if not at_opening and (pod.key in self._placeholders or (host and host.uid in self._caused)):
            self._placeholders.discard(pod.key)
            return
        life = self.lives[pod.uid] = Life(
            pod, _as_submitted(pod), started_ms=at_ms if pod.node else None, arrived_ms=at_ms
        )
        victims = self._unreplaced.get(_template(pod)) if pod.owner and not pod.node else None
        while victims and not life.replaces:
            victim = victims.popleft()
            if self.lives[victim].evicted:
                life.replaces, self.lives[victim].replaced_by = victim, pod.uid
        self.arrivals.append(Arrival(at_ms, pod))

    def pod_changed(self, at_ms: int, pod: Pod) -> None:
        life = self.lives.get(pod.uid)
        if life is None:
            return
        pod = self._declared(at_ms, pod)
        if pod.node and life.started_ms is None:
            life.started_ms = at_ms
            if not life.assigned and not self._shadow:
                self.arrivals.append(Arrival(at_ms, replace(pod, terminating=False)))
        if pod.terminating and life.ended_by:
            self._took_effect(life, at_ms)
        elif pod.terminating and life.terminating_ms is None:
            life.terminating_ms = at_ms
        if (submitted := _as_submitted(pod)) != life.given:
            life.given = submitted
            self.arrivals.append(Arrival(at_ms, submitted))

    def pod_left(self, at_ms: int, pod: Pod) -> None:
        if (life := self.lives.get(pod.uid)) is None:
            return
        life.last_phase, life.left_ms = pod.phase if pod.finished else "", at_ms
        # A running pod that finishes before the command has reached it has ended by itself.
        if life.ended_by and not (pod.finished and life.started_ms is not None and life.ended_ms is None):
            life.linger_ms = at_ms - self._took_effect(life, at_ms)
            life.still_scripted = not (pod.finished and life.started_ms is not None)
        else:
            life.ended_by, life.evicted = "", False
            life.gone_ms, life.phase = at_ms, life.last_phase

    def end_told(self, at_ms: int, uid: str, phase: str) -> None:
        """A simulation's input goes on as written, and ends pods that Berth has ended already."""
        life = self.lives.get(uid)
        if life and life.last_phase and not phase and life.kept_ms is None and at_ms >= life.left_ms:
            life.kept_ms = at_ms - life.left_ms
        if life and life.still_scripted and at_ms > (life.ended_ms or 0) + (life.linger_ms or 0):
            life.gone_ms, life.phase, life.still_scripted = at_ms, phase, False

    def object_seen(self, at_ms: int, item: Node | Object, *, at_opening: bool = False) -> None:
        key = (type(item), key_of(item))
        given = self._given.get(key)
        if isinstance(item, Node):
            self._count_member(item, at_opening)
            item = replace(item, taints=tuple(taint for taint in item.taints if taint.key != DRAIN_TAINT))
        if item != given and not self._is_berths_doing(item, given):
            self._given[key] = item
            self.arrivals.append(Arrival(at_ms, item))

    def object_gone(self, at_ms: int, item: Node | Object) -> None:
        given = self._given.pop((type(item), key_of(item)), None)
        if isinstance(item, Node):
            self._members[item.labels.get(NODE_GROUP_LABEL, "")].discard(item.uid)
            if item.name in self._removed:
                self._removed.discard(item.name)
                return
        # A pod's own claim goes when that pod does, whenever that is.
        if given is not None and not (isinstance(given, ResourceClaim) and given.owner_uid in self.lives):
            self.arrivals.append(Arrival(at_ms, given, gone=True))

    def _declared(self, at_ms: int, pod: Pod) -> Pod:
        """A live log has no templates, and a pod that comes back needs one. Its claim shows what it was."""
        for entry in pod.spec.resource_claims:
            key = (ResourceClaimTemplate, object_key(pod.namespace, entry.template))
            if entry.template and entry.spec is not None and key not in self._given:
                self.object_seen(
                    at_ms, ResourceClaimTemplate(entry.template, pod.namespace, key[1], entry.spec)
                )
        return as_declared(pod)

    def _end(self, uid: str, command_id: str, evicts: bool = False) -> None:
        life = self.lives.get(uid)
        if life is None or life.terminating_ms is not None or life.gone_ms is not None:
            return
        life.ended_by, life.evicted = command_id, life.evicted or evicts
        if life.started_ms is not None:
            self._disturbed.update(budget.uid for budget in self._world.budgets.covering(life.given))

    def _took_effect(self, life: Life, at_ms: int) -> int:
        if life.ended_ms is None:
            life.ended_ms, owner = at_ms, life.given.owner
            if life.evicted and owner and owner.controller and not life.given.daemon:
                self._unreplaced[_template(life.given)].append(life.given.uid)
        return life.ended_ms

    def _count_member(self, node: Node, at_opening: bool) -> None:
        group = node.labels.get(NODE_GROUP_LABEL, "")
        members = self._members[group]
        # Of a real group, any node that joins while a purchase is open may be the one that was bought.
        bought = self._was_bought(node) if self._is_simulated else len(members) < self._sizes.get(group, 0)
        if bought and not at_opening and node.uid not in members:
            self._caused.add(node.uid)
        members.add(node.uid)

    def _is_berths_doing(self, item: Node | Object, given: Node | Object | None) -> bool:
        if isinstance(item, Budget) and isinstance(given, Budget) and item.uid in self._disturbed:
            if item.allowed >= given.allowed and not item.disrupted:
                self._disturbed.discard(item.uid)
            return item.selector == given.selector and item.allowed <= given.allowed
        if isinstance(item, ResourceClaim) and (life := self.lives.get(item.owner_uid)) and item.extended:
            return life.assigned
        if isinstance(item, Volume):
            return item.claim_uid in self._caused
        return isinstance(item, NodeGroup) or (
            isinstance(item, Node | Claim | ResourceClaim) and item.uid in self._caused
        )


def _template(pod: Pod) -> Hashable:
    """What a replacement shares with its victim. One controller may make pods of several kinds."""
    return pod.owner, pod.spec.requests, pod.spec.priority, pod.annotations.get(RUN_SECONDS)


def _as_submitted(pod: Pod) -> Pod:
    return replace(
        pod, node="", phase="Pending", terminating=False, started_ms=0, nominated_node="", disruption=""
    )
