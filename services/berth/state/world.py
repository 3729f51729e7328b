"""The cluster as the log tells it: events, and commands about pods, folded in order."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import TypeVar

from msgspec.structs import replace

from berth.config.settings import Config
from berth.model import markers
from berth.model.bookings import Booking, MoreKept, Vacated
from berth.model.commands import UNSCHEDULABLE, PodOrder, SetGroupStatus
from berth.model.devices import (
    CLASS_RESOURCE,
    DeviceClass,
    DeviceObject,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
)
from berth.model.events import (
    SOURCE_PRODUCER,
    CommandDeferred,
    Fact,
    ListEnded,
    ListStarted,
    NodeSeen,
    ObjectGone,
    ObjectSeen,
    Outcome,
    PodSeen,
    ProducerClaimed,
    UsageSampled,
)
from berth.model.groups import (
    CoschedulingGroup,
    Job,
    NativeGroup,
    NativeWorkload,
    PodGroup,
    PriorityClass,
    Topology,
    VolcanoGroup,
)
from berth.model.nodes import Node
from berth.model.notes import EndedMember, Note, PodMix, Reservation, Timer, WrittenStatus
from berth.model.objects import KINDS, Budget, DaemonSet, Namespace, NodeGroup, Object, key_of, object_key
from berth.model.pods import Pod
from berth.model.records import Record, StateRecord
from berth.model.rounds import AUTOSCALER
from berth.model.state import (
    BudgetSpent,
    NodePressure,
    ObjectState,
    PodState,
    ProducerState,
    PromisedDevices,
    Tombstone,
    WorldRecord,
)
from berth.model.times import LATEST_MS, MAX_SKEW_MS
from berth.model.usage import Usage
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.fit import Fit, Fitter
from berth.placement.labels import Labelled
from berth.placement.plugins import load_plugins
from berth.placement.storage import StorageObject
from berth.policy.membership import GroupRef, group_of, reference_to
from berth.policy.ownership import is_ours
from berth.policy.queues import queue_tree
from berth.policy.thresholds import pressed_signals
from berth.state.bookings import Bookings
from berth.state.budgets import Budgets
from berth.state.groups import Groups
from berth.state.growth import Growth
from berth.state.journal import Journal, Table
from berth.state.mix import Mix
from berth.state.pods import Pods
from berth.state.producers import LAPSE_MS, Producers
from berth.state.reservations import Reservations, ended
from berth.state.stuck import stuck_timer
from berth.state.unconfirmed import is_unconfirmed

T = TypeVar("T", bound=Node | Object)
_POD, _NODE = KINDS[Pod], KINDS[Node]


class World:
    def __init__(self, config: Config) -> None:
        self.journal = Journal()
        self.cluster = Cluster()
        self.budgets = Budgets(self.journal)
        self.timers: Table[Timer] = Table(self.journal)
        self.pods = Pods(self.cluster, self.budgets, self.timers, self.journal)
        self.producers = Producers()
        self.pressure: Table[NodePressure] = Table(self.journal)
        self.reservations = Reservations(self.cluster, self.journal)
        self.bookings = Bookings(self.journal)
        self.groups = Groups(self.journal)
        self.mix = Mix(self.cluster)
        # The time of the last round. It stands in for an event's own where that is earlier or missing.
        self.now_ms = 0
        self.nodes_changed = False
        # Called once the world holds a cluster that went back in time, before anything is decided on it.
        self.on_went_back: Callable[[], None] = lambda: None
        # Told the name of a namespace that has come, changed or gone.
        self.on_namespace: Callable[[str], None] = lambda name: None
        # Told of each fact that counts, before the state moves for it.
        self.on_fact: Callable[[Fact], None] | None = None
        self._objects: dict[str, dict[str, ObjectState]] = {k: {} for k in KINDS.values() if k != _POD}
        # The groups, by their PriorityClass.
        self._classed: Labelled[GroupRef] = Labelled()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config = config
        tree = queue_tree(config)
        plugins = load_plugins(config.plugins)
        self.fit = Fitter(self.cluster, (tree and tree.node_strategy) or config.strategy, plugins)
        self.buys_nodes = AUTOSCALER in config.deciders
        self.packer = Fitter(self.cluster, "pack", plugins, considerate=self.buys_nodes)
        self._growth: Growth | None = None
        for pressure in self.pressure:
            self._set_pressure(pressure.node, pressure)

    def get(self, kind: type[T], key: str) -> T | None:
        state = self._objects[KINDS[kind]].get(key)
        return state.object if state is not None and isinstance(state.object, kind) else None

    def all(self, kind: type[T]) -> list[T]:
        """In order of namespace and name."""
        table = self._objects[KINDS[kind]]
        return [item for key in sorted(table) if isinstance(item := table[key].object, kind)]

    def group(self, ref: GroupRef) -> PodGroup | NativeWorkload | None:
        state = self._objects[KINDS[ref.dialect.kind]].get(ref.object_key) if ref.dialect.kind else None
        return state.object if state and isinstance(state.object, PodGroup | NativeWorkload) else None

    def all_groups(self) -> Iterator[GroupRef]:
        for kind in (CoschedulingGroup, VolcanoGroup, NativeGroup, NativeWorkload):
            for state in self._objects[KINDS[kind]].values():
                if isinstance(state.object, PodGroup | NativeWorkload):
                    yield reference_to(state.object)

    def priority_of(self, group: PodGroup) -> PriorityClass | None:
        """None if its pods keep their own."""
        named = self.get(PriorityClass, group.priority_class)
        if group.priority is None or not (group.priority or group.priority_class):
            return named
        return replace(named or PriorityClass("", ""), value=group.priority)

    def growth(self) -> Growth:
        daemons = self.pods.daemons
        if self._growth is None or self._growth.daemons_version != daemons.version:
            nodes = self.all(Node) if self.buys_nodes else ()
            self._growth = Growth(
                self.config,
                nodes,
                self.all(NodeGroup),
                self.all(DaemonSet),
                daemons,
                self.cluster.devices.inventory,
            )
        return self._growth

    def pods_on(self, node: str) -> list[PodState]:
        """Those bound, assumed or holding room there, in order of arrival."""
        host = self.cluster.nodes.hosts.get(node)
        states = [self.pods.by_uid[uid] for uid in host.occupants if uid in self.pods.by_uid] if host else []
        return sorted(states, key=lambda state: state.arrival)

    @contextmanager
    def judging(self, pod: Pod) -> Iterator[Fit]:
        """The pod's fit, with whatever room it already takes set aside."""
        with self.cluster.overlay():
            self.cluster.remove(pod.uid)
            state = self.pods.by_uid.get(pod.uid)
            yield (self.fit if state is None else self.fitter_for(state))(pod)

    def departed(self) -> list[str]:
        """The pods that have gone, and whose ResourceClaims a controller has yet to release."""
        return sorted(filter(self.pods.has_gone, self.cluster.devices.claims.homeless))

    def once_released(self) -> AbstractContextManager[None]:
        """The cluster as it will be in a moment, with those claims released."""
        departed = self.departed()
        return self.cluster.without_claims_of(departed) if departed else nullcontext()

    def fit_for(self, state: PodState) -> Fit:
        return self.fitter_for(state)(state.pod)

    def fitter_for(self, state: PodState) -> Fitter:
        """Nodes are bought for waiting pods as if packed. Spread, the small ones would shut out the large."""
        packed = self.buys_nodes and state.reported_reason == UNSCHEDULABLE
        return self.packer if packed else self.fit

    def apply(self, record: Record) -> None:
        if isinstance(record, PodOrder):
            self.pods.ordered(record)
        elif isinstance(record, SetGroupStatus):
            self.groups.ordered(record)
        elif isinstance(record, ProducerClaimed):
            self.producers.claim(record)
            if record.producer == SOURCE_PRODUCER:
                self.pods.unconfirmed.lists_announced()
        elif isinstance(record, ListEnded) and record.kind in (markers.RELEASE, markers.UNCLAIM):
            if record.kind == markers.UNCLAIM:
                self.producers.unclaim(record.producer)
            self._release(record.producer)
        elif isinstance(record, Fact) and not self.producers.is_stale(record):
            if self.on_fact is not None:
                self.on_fact(record)
            self.producers.heard(record.producer)
            self._observe(record)
        elif isinstance(record, Note):
            self.restore(record)

    def forget_notes(self) -> None:
        self.mix.restore(PodMix())
        self.bookings.forget()
        self.groups.forget_pods(lambda member: True)
        self.groups.forget_statuses()
        for timer in self.timers:
            self.restore(Timer(timer.key))
        for reservation in self.reservations:
            self.restore(ended(reservation))

    def end_round(self) -> list[Timer]:
        """Starts the clock of each pod that has begun to terminate, and returns those timers."""
        for reservation in self.reservations:
            if 0 < reservation.until_ms <= self.now_ms:
                self.restore(ended(reservation))
        started = []
        for uid in self.pods.leaving.keys() - self.timers.keys():
            if (pod := self.pods.by_uid[uid].pod).terminating:
                started.append(stuck_timer(pod, self.now_ms))
                self.restore(started[-1])
        return started

    def lists_lapse_ms(self) -> int | None:
        """When waiting ends even if no list does, or None if it does not."""
        times = [self._lapse_ms(producer) for producer in self.producers.awaited_kinds()]
        return max(filter(None, times), default=0) if all(times) else None

    def waits_for_lists(self, now_ms: int) -> bool:
        return (lapse_ms := self.lists_lapse_ms()) is None or now_ms < lapse_ms

    def round_ended(self, now_ms: int, decided: bool) -> None:
        self.now_ms = now_ms
        if decided:
            self.bookings.vacated.clear()
        if decided and not self.waits_for_lists(now_ms):
            for producer in self.producers.awaited_kinds():
                self._release(producer)
        self.producers.round_ended(now_ms)

    def time_of(self, fact: Fact) -> int:
        at_ms = fact.at_ms if fact.at_ms <= LATEST_MS else 0
        # Back-offs count from an outcome, which follows a round.
        if isinstance(fact, Outcome) and self.now_ms:
            at_ms = min(at_ms, self.now_ms + MAX_SKEW_MS)
        return max(at_ms, self.now_ms)

    def snapshot(self) -> Iterator[WorldRecord | Note]:
        yield from self.producers.records()
        for table in self._objects.values():
            yield from (table[key] for key in sorted(table))
        yield from self.pods.records()
        yield from self.pods.unconfirmed.records(self.now_ms)
        yield from self.budgets.records()
        yield from self.pressure
        yield from self.timers
        yield from self.reservations
        yield from self.bookings.records()
        yield from self.groups.records()
        yield from self.mix.records()

    def restore(self, record: StateRecord) -> None:
        match record:
            case PodState():
                self.pods.restore(record)
            case ObjectState():
                self._store(record)
            case ProducerState() if is_unconfirmed(record):
                self.pods.unconfirmed.restore(record, self.now_ms)
            case ProducerState():
                self.producers.restore(record)
            case PromisedDevices():
                self.pods.claims.restore(record)
            case Tombstone():
                self.pods.bury(record)
            case BudgetSpent():
                self.budgets.restore(record)
            case Timer():
                self.timers.put(record.key, None if record.due_ms is None else record)
            case Reservation():
                self.reservations.put(record)
            case Booking() | MoreKept() | Vacated():
                self.bookings.restore(record)
            case EndedMember() | WrittenStatus():
                self.groups.restore(record)
            case PodMix():
                self.mix.restore(record)
            case NodePressure():
                self._set_pressure(record.node, record)

    def _observe(self, fact: Fact) -> None:
        match fact:
            case PodSeen(pod=pod):
                origin, take = self.producers.origin(fact.producer, _POD), self.pods.seen
                if self.producers.lists_the_truth(fact.producer, _POD) and self.pods.contradicts(pod):
                    self.producers.note_restore(fact.producer)
                    take = self.pods.believe
                ours, before = is_ours(pod, self.config), self.pods.by_uid.get(pod.uid)
                take(self._ranked(pod) if ours else pod, origin, self.time_of(fact), ours)
                if ours and before is None and (places := self.reservations.awaiting(pod)):
                    self._take_place(pod, places[0], self.time_of(fact))
                if ours and self.fit.strategy == "pack":
                    self.mix.follow(before, self.pods.by_uid.get(pod.uid))
                if ours and pod.finished:
                    self.groups.pod_ended(pod, origin)
            case Outcome():
                self.producers.answered(fact)
                self.pods.settled(fact, self.time_of(fact))
                if not fact.applied and (state := self.pods.by_uid.get(fact.target)) and not state.leaving:
                    for place in self.reservations.awaiting(state.pod):
                        if place.moved_uid == fact.target:
                            self.reservations.put(ended(place))
                if not fact.applied and fact.command_type == SetGroupStatus.__name__:
                    self.groups.failed(fact, self.time_of(fact))
            case ObjectGone():
                self._gone(fact)
            case NodeSeen(node=item) | ObjectSeen(object=item):
                origin = self.producers.origin(fact.producer, KINDS[type(item)])
                self.nodes_changed |= self._store(ObjectState(origin=origin, object=item)) and type(item) in (
                    Node,
                    Topology,
                    DeviceClass,
                    DeviceTaintRule,
                    ResourceSlice,
                )
            case CommandDeferred():
                self.pods.deferred(fact)
            case UsageSampled():
                self._sampled(fact.usage, self.time_of(fact))
            case ListStarted():
                self.producers.start_list(fact.producer, fact.kind)
                if fact.kind == KINDS[ResourceClaim]:
                    self.pods.claims.listing()
            case ListEnded(kind=markers.RESTORE):
                self.producers.note_restore(fact.producer)
                self.pods.unconfirmed.lists_announced()
            case ListEnded() if fact.kind:
                self._drop_unlisted(fact)
                self._finish_restore(fact.producer)

    def _take_place(self, pod: Pod, place: Reservation, at_ms: int) -> None:
        if pod.uid in self.pods.by_uid and not pod.node and not pod.terminating:
            self.pods.inherit(pod.uid, place, at_ms)
            self.reservations.put(ended(place))

    def _ranked(self, pod: Pod) -> Pod:
        """A member has its group's priority as a victim too. Else those that it preempts would preempt it."""
        group = self.group(ref) if (ref := group_of(pod)) else None
        if not isinstance(group, PodGroup) or (rank := self.priority_of(group)) is None:
            return pod
        spec = replace(pod.spec, priority=rank.value, may_preempt=pod.spec.may_preempt and rank.may_preempt)
        return pod if spec == pod.spec else replace(pod, spec=spec)

    def _group_changed(self, group: PodGroup | NativeWorkload, present: bool) -> None:
        ref = reference_to(group)
        self._classed.discard(ref)
        if present and isinstance(group, PodGroup):
            self._classed.add(ref, [(group.priority_class, None)])
        if not present:
            self.groups.written.put(ref.workload, None)
        elif isinstance(group, PodGroup) and self.priority_of(group) is not None:
            for state in self.pods.members(ref):
                if is_ours(state.pod, self.config) and (pod := self._ranked(state.pod)) is not state.pod:
                    self.pods.restore(replace(state, pod=pod))
                    self.cluster.note(changes.VICTIMS)
        self.groups.observer(ref)

    def _release(self, producer: str) -> None:
        self.producers.release(producer)
        self._finish_restore(producer)

    def _lapse_ms(self, producer: str) -> int | None:
        """Room is never judged on half a list from the producer that tells what the cluster holds."""
        since_ms = self.producers.silent_since_ms(producer)
        if not since_ms or producer == SOURCE_PRODUCER:
            return None
        held = chain[ObjectState | PodState](self._objects[_NODE].values(), self.pods.by_uid.values())
        if self.producers.has_claim(SOURCE_PRODUCER) or all(
            state.origin.producer != producer for state in held
        ):
            return since_ms + LAPSE_MS
        return None

    def _finish_restore(self, producer: str) -> None:
        if self.producers.take_restore(producer):
            self.pods.forget_plans()
            self.groups.forget_statuses()
            self.on_went_back()

    def _gone(self, gone: ObjectGone) -> None:
        if gone.kind == _POD:
            self.pods.remove(gone.uid)
            self.groups.forget_pod(gone.uid)
            return
        state = self._objects.get(gone.kind, {}).get(object_key(gone.namespace, gone.name))
        if state is not None and state.object.uid == gone.uid:
            self._discard(state.object)

    def _drop_unlisted(self, ended: ListEnded) -> None:
        listed = self.producers.end_list(ended.producer, ended.kind)

        def unlisted(state: PodState | ObjectState | EndedMember) -> bool:
            return state.origin.producer == listed.producer and state.origin.listing < listed.listing

        if ended.kind == _POD:
            self.groups.forget_pods(unlisted)
            for pod_state in list(filter(unlisted, self.pods.by_uid.values())):
                self.pods.remove(pod_state.pod.uid)
        for state in list(filter(unlisted, self._objects.get(ended.kind, {}).values())):
            self._discard(state.object)

    def _store(self, state: ObjectState) -> bool:
        """Returns whether the object has changed."""
        item = state.object
        table = self._objects[KINDS[type(item)]]
        old = table.get(key_of(item))
        table[key_of(item)] = state
        if old is not None and old.object == item:
            return False
        if old is not None and isinstance(item, Node) and old.object.uid != item.uid:
            self._set_pressure(item.name, None)
        if old is not None and isinstance(old.object, ResourceClaim) and old.object.uid != item.uid:
            self._index(old.object, False)
        self._index(item, True)
        return True

    def _discard(self, item: Node | Object) -> None:
        del self._objects[KINDS[type(item)]][key_of(item)]
        self._index(item, False)
        if isinstance(item, Node):
            self.nodes_changed = True
            self._set_pressure(item.name, None)

    def _index(self, item: Node | Object, present: bool) -> None:
        if isinstance(item, Node | NodeGroup | DaemonSet | DeviceClass | ResourceSlice):
            self._growth = None
        if isinstance(item, Node):
            self.cluster.set_node(item.name, item if present else None)
        elif isinstance(item, Namespace):
            self.cluster.set_namespace(item.name, item.labels if present else None)
            self.on_namespace(item.name)
        elif isinstance(item, StorageObject):
            self.cluster.set_storage(item, present)
        elif isinstance(item, DeviceObject):
            self._device_object_changed(item, present)
        elif isinstance(item, PodGroup | NativeWorkload):
            self._group_changed(item, present)
        elif isinstance(item, Job) and item.gang:
            self.groups.observer(reference_to(item))
        elif isinstance(item, PriorityClass):
            for ref in sorted(self._classed.anchored([[(item.name, None)]]), key=lambda ref: ref.workload):
                if (group := self.group(ref)) is not None:
                    self._group_changed(group, True)
        elif isinstance(item, NodeGroup | Topology | DaemonSet):
            self.cluster.note(changes.NODES)
        elif isinstance(item, Budget):
            if present:
                self.budgets.put(item, self.pods.by_uid)
            else:
                self.budgets.remove(item)
            self.cluster.note(changes.BUDGETS)

    def _device_object_changed(self, item: DeviceObject, present: bool) -> None:
        inventory = self.cluster.devices.inventory
        named = (item, inventory.get(item)) if isinstance(item, DeviceClass) else ()
        resources = {each.extended_resource for each in named if isinstance(each, DeviceClass)}
        backed = {name: inventory.backed.get(name) for name in (*resources, CLASS_RESOURCE + item.name)}
        self.cluster.set_device_object(item, present)
        if isinstance(item, ResourceClaim):
            users = self.pods.claims.users(item) if self.fit.strategy == "pack" else ()
            before = list(filter(None, map(self.pods.by_uid.get, users)))
            self.pods.claim_changed(item, present)
            for state in (state for state in before if is_ours(state.pod, self.config)):
                self.mix.follow(state, self.pods.by_uid[state.pod.uid])
        elif changed := {name for name, backer in backed.items() if inventory.backed.get(name) != backer}:
            self.pods.backing_changed(changed)

    def _sampled(self, usage: Usage, at_ms: int) -> None:
        last = self.pressure.get(usage.node)
        if last is not None and last.taken_ms > max(at_ms, usage.taken_ms) + MAX_SKEW_MS:
            # A sample from the future would otherwise outrank every real one.
            last = None
        known = usage.node in self._objects[_NODE]
        if self.config.eviction is not None and known and (last is None or usage.taken_ms >= last.taken_ms):
            signals = pressed_signals(self.config.eviction, usage, last.signals if last else ())
            self._set_pressure(usage.node, NodePressure(usage.node, usage.taken_ms, signals))

    def _set_pressure(self, node: str, pressure: NodePressure | None) -> None:
        self.pressure.put(node, pressure)
        # Advice must touch nothing, and that includes placement.
        acting = self.config.eviction is not None and self.config.eviction.mode == "evict"
        self.cluster.set_pressure(node, acting and pressure is not None and bool(pressure.signals))
