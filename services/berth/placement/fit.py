"""The one fit function. Binding, preemption, gangs, scaling and explanations all ask it."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from berth.model.commands import Assignment, VolumeBinding
from berth.model.hami import wishes_of
from berth.model.pods import Pod, PodSpec
from berth.placement import changes
from berth.placement.census import replica_controller
from berth.placement.cluster import Cluster
from berth.placement.columns import Mask, Numbers
from berth.placement.hosts import Occupant
from berth.placement.lru import Lru
from berth.placement.plugins import NO_PLUGINS, Plugins
from berth.placement.queries import Query
from berth.placement.room_scores import NO_ROOM, RANK_BITS, RoomScores
from berth.placement.rules.base import Rejection, Rule
from berth.placement.rules.cards import SharedCards
from berth.placement.rules.devices import DynamicResources
from berth.placement.rules.features import DeclaredFeatures
from berth.placement.rules.node_selection import NodeSelection
from berth.placement.rules.pod_affinity import OthersAntiAffinity, PodAffinity, PodAntiAffinity
from berth.placement.rules.ports import HostPorts
from berth.placement.rules.pressure import Pressure
from berth.placement.rules.refusals import Refusals
from berth.placement.rules.resources import Resources, has_room, needs_of, with_room
from berth.placement.rules.spread import TopologySpread
from berth.placement.rules.taints import Cordon, Taints
from berth.placement.rules.volume_binding import ClaimBinding
from berth.placement.rules.volume_conflicts import VolumeConflicts
from berth.placement.rules.volume_limits import VolumeLimits
from berth.placement.rules.volume_zones import VolumeZones
from berth.placement.scores.alternatives import EarlierAlternatives
from berth.placement.scores.preferences import PREFERENCES, DefaultSpread
from berth.placement.scores.resources import FULL, ask_of
from berth.placement.scores.scarcity import Contention, scarcity
from berth.placement.shares.packing import Packing
from berth.placement.sizes import excess, length_of
from berth.placement.waiting import node_rules_key

# Rules that read only nodes. Their joint verdict is cached by `node_rules_key`.
NODE_RULES: tuple[type[Rule], ...] = (Refusals, Cordon, Taints, Pressure, NodeSelection, DeclaredFeatures)
# Rules that read other pods or storage. A node's reason comes from the first rule that it fails.
OCCUPANCY_RULES: tuple[type[Rule], ...] = (
    HostPorts,
    DynamicResources,
    Resources,
    SharedCards,
    VolumeConflicts,
    VolumeLimits,
    ClaimBinding,
    VolumeZones,
    TopologySpread,
    PodAffinity,
    PodAntiAffinity,
    OthersAntiAffinity,
)
_CACHED_SHAPES = 256


def shape_of(pod: Pod, labelled: bool = True) -> Hashable:
    """Pods of one shape fit the same nodes equally well."""
    owns_claims = pod.spec.claims and any(use.ephemeral for use in pod.spec.claims)
    labels = pod.labels if labelled else None
    return (
        pod.spec,
        pod.namespace,
        labels,
        replica_controller(pod),
        pod.uid if owns_claims else "",
        wishes_of(pod) if pod.annotations else (),
    )


def _node_rules(pod: Pod) -> tuple[type[Rule], ...]:
    return (Refusals,) if excess(pod.spec) else NODE_RULES


class Fitter:
    """Hands out a `Fit` for any pod. All that it keeps is cache."""

    def __init__(
        self,
        cluster: Cluster,
        strategy: str = "spread",
        plugins: Plugins = NO_PLUGINS,
        *,
        considerate: bool = False,
    ) -> None:
        """A considerate one leaves scarce nodes to the waiting pods that need them."""
        self.cluster = cluster
        self.strategy = strategy
        self.plugins = plugins
        self.filters = (*OCCUPANCY_RULES, *plugins.filters)
        # Spreading that no pod asked for would undo packing.
        self.packing = Packing(cluster, self._suited_to) if strategy == "pack" else None
        self.scores = (
            *PREFERENCES,
            EarlierAlternatives,
            *(() if strategy == "pack" else (DefaultSpread,)),
            *([scarcity(Contention(cluster.waiting, self._suited_to))] if considerate else ()),
            *plugins.scores,
        )
        self._layout = -1
        self._fits: Lru[Hashable, Fit] = Lru(_CACHED_SHAPES)
        self._suited: Lru[Hashable, Mask] = Lru(_CACHED_SHAPES)
        self._room_scores: Lru[Hashable, RoomScores] = Lru(_CACHED_SHAPES)

    def __call__(self, pod: Pod) -> "Fit":
        """The result follows pods as they come and go, but ask again once a node has changed."""
        if self._layout != self.cluster.nodes.layout:
            self._layout = self.cluster.nodes.layout
            for cache in (self._fits, self._suited, self._room_scores):
                cache.clear()
        shape = self.shape_of(pod)
        fit = self._fits.get(shape)
        if fit is None:
            fit = Fit(self, pod, self._suited_to(pod))
            self._fits.put(shape, fit)
        return fit

    def shape_of(self, pod: Pod) -> Hashable:
        """A plugin may also read annotations."""
        return shape_of(pod) if self.plugins is NO_PLUGINS else (shape_of(pod), pod.annotations)

    def standing(self, spec: PodSpec, suited: Mask) -> RoomScores:
        """Shared by all pods that ask for the same and suit the same nodes, whatever their other rules."""
        scores = self._room_scores.get(key := (needs_of(spec), ask_of(spec), node_rules_key(spec)))
        if scores is None:
            scores = RoomScores(self.cluster.nodes, spec, suited, self.strategy)
            self._room_scores.put(key, scores)
        return scores

    def _suited_to(self, pod: Pod) -> Mask:
        key = node_rules_key(pod.spec)
        suited = self._suited.get(key)
        if suited is None:
            suited = self.cluster.nodes.present.copy()
            for rule in _node_rules(pod):
                for refused in rule(self.cluster, pod).refused():
                    suited &= ~refused
            self._suited.put(key, suited)
        return suited


class Fit:
    """How one shape of pod fits the cluster as it is now. The pod itself must not be an occupant."""

    def __init__(self, fitter: Fitter, pod: Pod, suited: Mask) -> None:
        self.pod = pod
        self.needs = needs_of(pod.spec)
        # The nodes that pass every rule which reads only nodes.
        self.suited = suited
        self._fitter = fitter
        self._cluster = cluster = fitter.cluster
        # What is too long is not even read.
        filters, scores = ((OthersAntiAffinity,), ()) if excess(pod.spec) else (fitter.filters, fitter.scores)
        self._rules = [rule(cluster, pod) for rule in filters if rule.applies(cluster, pod)]
        for rule in self._rules:
            rule.suited = suited
        self._beyond_resources = [rule for rule in self._rules if not isinstance(rule, Resources)]
        preferences = (preference(cluster, pod) for preference in scores)
        self._preferences = [each for each in preferences if each.follows_pods or each.has_say()]
        self._effort = length_of(pod.spec) * cluster.nodes.pass_steps
        self._scores: RoomScores | None = None
        self._packing = fitter.packing if cluster.card_table.in_use else None

    @property
    def only_needs_room(self) -> bool:
        """Whether, on a suited node, free resources alone decide."""
        if len(self._beyond_resources) > 1:
            return False
        return not self._cluster.census.is_subject_to(self.pod, hard=True)

    @property
    def only_needs_room_and_distance(self) -> bool:
        """Whether free resources alone decide, once the `blockers` of a node have all gone."""
        return all(isinstance(rule, PodAntiAffinity | OthersAntiAffinity) for rule in self._beyond_resources)

    @property
    def only_needs_room_and_spread(self) -> bool:
        others = (rule for rule in self._beyond_resources if not isinstance(rule, OthersAntiAffinity))
        spreads = [type(rule) for rule in others] == [TopologySpread]
        return spreads and not self._cluster.census.is_subject_to(self.pod, hard=True)

    @property
    def is_local(self) -> bool:
        """Whether its own occupants decide whether a node admits the pod."""
        return all(rule.is_local() for rule in self._beyond_resources)

    def local_key(self) -> Hashable:
        """Equal for pods that need the same of a node. None unless that is all that they need."""
        if self._cluster.census.is_subject_to(self.pod, hard=True):
            return None
        keys = [
            rule.local_key() for rule in self._beyond_resources if not isinstance(rule, OthersAntiAffinity)
        ]
        return None if None in keys else (self.needs, *keys)

    @property
    def uses_devices(self) -> bool:
        return any(rule.wake_on & changes.DEVICES for rule in self._beyond_resources)

    @property
    def wake_on(self) -> int:
        """The changes after which a pod that fits nowhere may fit."""
        wake_on = changes.NODES
        if self.big_enough().any():
            for rule in self._rules:
                wake_on |= rule.wake_on
        return wake_on

    def look_ahead(self) -> bool:
        return any(rule.look_ahead() for rule in self._beyond_resources)

    def big_enough(self) -> Mask:
        """Suited nodes that would have room if they were empty."""
        big = self.suited.copy()
        for resource, amount in self.needs:
            big &= self._cluster.nodes.allocatable(resource) >= amount
        return big

    def roomy(self) -> Mask:
        """Suited nodes that have room now."""
        return with_room(self._cluster.nodes, self.needs, self.suited)

    @property
    def others_can_help(self) -> bool:
        """Whether placing another pod can make room for this one, as affinity and spread allow."""
        return any(rule.wake_on & changes.POD_PLACED for rule in self._beyond_resources)

    @property
    def beyond_resources(self) -> Sequence[Rule]:
        return self._beyond_resources

    def attractions(self) -> tuple[Query, ...]:
        return tuple(query for rule in self._beyond_resources for query in rule.attractions())

    def attainable(self) -> Mask:
        """Suited nodes, less those refused by a rule that placing more pods cannot satisfy."""
        attainable = self.suited.copy()
        for rule in self._beyond_resources:
            for rejection in () if rule.wake_on & changes.POD_PLACED else rule.rejections():
                attainable &= ~rejection.nodes
        return attainable

    def curable(self) -> Mask:
        """The nodes that might take the pod once others have left."""
        curable = self.big_enough()
        for rule in self._beyond_resources:
            for rejection in rule.rejections():
                if not rejection.eviction_helps:
                    curable &= ~rejection.nodes
        return curable

    def blockers(self, row: int) -> Iterator[Occupant]:
        """Pods that keep this one off a node, wherever they run."""
        for rule in self._beyond_resources:
            yield from rule.blockers(row)

    def likeness(self) -> Iterator[Numbers]:
        """Columns in which two nodes agree only if they are alike to this pod, and stay so under like use."""
        yield self.suited
        for rule in self._rules:
            yield from rule.likeness()

    def feasible(self) -> Mask:
        refused = self.refused()
        return self.roomy() if refused is None else self.roomy() & ~refused

    def admits(self, node: str) -> bool:
        host = self._cluster.nodes.hosts.get(node)
        if host is None or host.node is None or not self.suited[host.row]:
            return False
        if not has_room(self.needs, host.free):
            return False
        if len(self._beyond_resources) == 1 and not self._cluster.census.hard_terms:
            return True
        return all(rule.admits(host.row) for rule in self._beyond_resources)

    def best(self, among: Mask | None = None) -> str | None:
        """The feasible node with the highest score, and of those the first by name."""
        keys = self._keys(among)
        row = int(keys.argmax())
        return None if keys.item(row) == NO_ROOM else self._cluster.nodes.at(row).name

    def ranking(self, most: int) -> list[tuple[str, dict[str, float]]]:
        """The best nodes in order, each with its points by score, on kube-scheduler's scale."""
        keys = self._keys(None)
        feasible = keys != NO_ROOM
        if not feasible.any():
            return []
        parts = {
            self._fitter.strategy: self._packed(np.where(feasible, self._room_keys(), NO_ROOM)) >> RANK_BITS,
            **dict(self._preferred(feasible)),
        }
        rows = [row for row in np.argsort(-keys)[:most].tolist() if feasible[row]]
        return [
            (self._cluster.nodes.at(row).name, {name: int(p[row]) * 100 / FULL for name, p in parts.items()})
            for row in rows
        ]

    def assignment(self, node: str) -> Assignment:
        """What the pod takes on this feasible node. It is the same for every pod of the shape."""
        if len(self._beyond_resources) == 1:
            return Assignment(node)
        assignment, row = Assignment(node, self.volumes(node)), self._cluster.nodes.hosts[node].row
        preferred = self._packing.preferred(self.pod, row) if self._packing and self.uses_devices else {}
        for rule in self._beyond_resources:
            assignment = rule.assigned(assignment, row, preferred)
        return assignment

    def limits(self) -> Iterator[Numbers]:
        """Bounds on how many such pods each node takes, besides those that its resources set."""
        return (most for rule in self._beyond_resources if (most := rule.most()) is not None)

    def volumes(self, node: str) -> tuple[VolumeBinding, ...]:
        """The writes that must precede a bind to this feasible node."""
        for rule in self._beyond_resources:
            if isinstance(rule, ClaimBinding):
                return rule.bindings(self._cluster.nodes.hosts[node].row)
        return ()

    def rejections(self, *, brief: bool = False) -> Iterator[tuple[Rule, Rejection]]:
        """Everything that is wrong with each node, rule by rule."""
        present = self._cluster.nodes.present
        self._cluster.nodes.effort += self._effort
        for rule in (*(rule(self._cluster, self.pod) for rule in _node_rules(self.pod)), *self._rules):
            for rejection in rule.brief_rejections() if brief else rule.rejections():
                self._cluster.nodes.effort += self._cluster.nodes.pass_steps
                if (nodes := rejection.nodes & present).any():
                    yield rule, rejection._replace(nodes=nodes)

    def _room_keys(self) -> Numbers:
        if self._scores is None:
            self._scores = self._fitter.standing(self.pod.spec, self.suited)
        return self._scores.keys()

    def _packed(self, keys: Numbers) -> Numbers:
        return keys if self._packing is None else self._packing.keys(self.pod, keys)

    def refused(self) -> Mask | None:
        """The nodes that a rule other than room refuses, if there is any such rule."""
        if len(self._beyond_resources) == 1 and not self._cluster.census.hard_terms:
            return None
        refused = None
        self._cluster.nodes.effort += self._effort
        for rule in self._beyond_resources:
            for rejection in rule.rejections():
                refused = rejection.nodes if refused is None else refused | rejection.nodes
        return refused

    def _keys(self, among: Mask | None) -> Numbers:
        keys = self._room_keys()
        if (refused := self.refused()) is not None:
            keys = np.where(refused, NO_ROOM, keys)
        if among is not None:
            keys = np.where(among, keys, NO_ROOM)
        if self._packing is not None:
            keys = self._packed(keys)
        for preference in self._preferences:
            if preference.has_say():
                feasible = keys != NO_ROOM
                if feasible.any():
                    keys = keys + (sum(points for _, points in self._preferred(feasible)) << RANK_BITS)
                break
        return keys

    def _preferred(self, feasible: Mask) -> Iterator[tuple[str, Numbers]]:
        for preference in self._preferences:
            if preference.has_say():
                points = (preference.scores(feasible) * feasible).astype(np.int64)
                yield preference.name, points * preference.weight
