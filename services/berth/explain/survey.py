"""Folds recorded rounds into a window's measures and the workload that it held."""

from collections.abc import Callable

from msgspec.structs import replace

from berth.config.settings import Config
from berth.explain.measures import Meter
from berth.explain.witness import Witness
from berth.explain.workload import Arrival, Workload
from berth.model.commands import Evict, FailPod, ScaleGroup
from berth.model.events import (
    Fact,
    ListEnded,
    NodeSeen,
    ObjectGone,
    ObjectSeen,
    Outcome,
    PodSeen,
    UsageSampled,
)
from berth.model.nodes import Node
from berth.model.objects import TYPES, Object, key_of, object_key
from berth.model.pods import Pod
from berth.model.records import Decision, Record
from berth.model.state import ObjectState
from berth.policy.ownership import is_ignored, is_ours

_SURVEYED = {kind: type_ for kind, type_ in TYPES.items() if type_ is not Pod}


class Survey(Witness):
    def __init__(
        self,
        config: Config,
        start_ms: int,
        end_ms: int,
        was_bought: Callable[[Node], bool],
        *,
        shadow: bool = False,
    ) -> None:
        super().__init__(config)
        self.meter = Meter(start_ms, end_ms)
        self.workload = Workload(self.world, was_bought, shadow=shadow)
        # The configuration in force when the window opened.
        self.opening_config: Config | None = None
        self._shadow = shadow
        self._objects: dict[type, dict[str, Node | Object]] = {type_: {} for type_ in _SURVEYED.values()}
        self._latest_ms = start_ms
        self._listing_from: int | None = None
        self._unqueued: dict[str, None] = {}

    def open(self) -> Config:
        """Whatever exists by now arrives at the window's start."""
        if self.opening_config is None:
            self.opening_config, at_ms = self.world.config, self.meter.start_ms
            for record in self.world.snapshot():
                if isinstance(record, ObjectState):
                    self._object_changed(at_ms, None, record.object, at_opening=True)
            for state in self.world.pods.by_uid.values():
                pod = replace(state.pod, node=state.node)
                self.workload.pod_arrived(at_ms, pod, at_opening=True)
                self._measure(at_ms, None, state.pod, counts=not state.node)
            self._note_queues()
        return self.opening_config

    def apply(self, record: Record) -> None:
        if self.opening_config is None and self.time_of(record) >= self.meter.start_ms:
            self.open()
        super().apply(record)
        if isinstance(record, Outcome) and record.command_type == ScaleGroup.__name__:
            self.workload.scaled(record)
        if self.opening_config is None:
            return
        self._latest_ms = max(self._latest_ms, self.time_of(record))
        if not isinstance(record, Fact):
            self._note_queues(record)
        elif not self.world.producers.is_stale(record):
            self._observe(record)
            self._hold_back_lists()

    def hear(self, decision: Decision) -> None:
        if self.opening_config is None and self.clock_ms >= self.meter.start_ms:
            self.open()
        self.workload.decided(decision)
        if self.opening_config is not None and isinstance(decision, Evict | FailPod):
            self.meter.ending(decision)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self.opening_config is None:
            return
        at_ms = max(self._latest_ms, self.time_of(self.cause))
        if old is None and new is not None:
            self.workload.pod_arrived(at_ms, new)
        elif new is not None:
            self.workload.pod_changed(at_ms, new)
        elif old is not None:
            self.workload.pod_left(at_ms, self.last_sight(old))
        self._measure(at_ms, old, new)

    def _measure(self, at_ms: int, old: Pod | None, new: Pod | None, counts: bool = True) -> None:
        ours = new is not None and (not is_ignored(new) if self._shadow else is_ours(new, self.world.config))
        self.meter.pod(at_ms, old, new, ours and counts)
        if new is not None and self.ledger.tree is not None and new.uid in self.meter.waits:
            self._unqueued[new.uid] = None

    def _note_queues(self, record: Record | None = None) -> None:
        """A pod has its queue by the end of the round that first saw it, unless that round was full."""
        if record is not None and isinstance(record, Decision):
            return
        for uid in list(self._unqueued):
            workload = self.workloads.of_pod.get(uid)
            if workload is not None and workload.record is not None:
                self.meter.waits[uid].queue = workload.record.queue
            if workload is None or workload.record is not None:
                del self._unqueued[uid]

    def _observe(self, fact: Fact) -> None:
        match fact:
            case NodeSeen(node=item) | ObjectSeen(object=item):
                self._look_up(type(item), key_of(item))
            case ObjectGone() if fact.kind in _SURVEYED:
                self._look_up(_SURVEYED[fact.kind], object_key(fact.namespace, fact.name))
            case ListEnded() if fact.kind in _SURVEYED:
                for key in list(self._objects[_SURVEYED[fact.kind]]):
                    self._look_up(_SURVEYED[fact.kind], key)
            case ObjectGone(kind="Pod"):
                self.workload.end_told(self._latest_ms, fact.uid, "")
            case PodSeen(pod=pod) if pod.finished:
                self.workload.end_told(self._latest_ms, pod.uid, pod.phase)
            case UsageSampled():
                self.workload.arrivals.append(Arrival(self._latest_ms, fact.usage))
            case Outcome(applied=False):
                self.meter.endings.pop(fact.command_id, None)
                self.workload.failed(fact)

    def _look_up(self, type_: type, key: str) -> None:
        old, new = self._objects[type_].get(key), self.world.get(type_, key)
        if old != new:
            self._object_changed(self._latest_ms, old, new)

    def _object_changed(
        self, at_ms: int, old: Node | Object | None, new: Node | Object | None, at_opening: bool = False
    ) -> None:
        if new is not None:
            self._objects[type(new)][key_of(new)] = new
            self.workload.object_seen(at_ms, new, at_opening=at_opening)
        elif old is not None:
            del self._objects[type(old)][key_of(old)]
            self.workload.object_gone(at_ms, old)
        if isinstance(old, Node | None) and isinstance(new, Node | None):
            self.meter.node(at_ms, old, new)

    def _hold_back_lists(self) -> None:
        """Nothing was decided while a list was under way, so all that it brought arrives at its end."""
        arrivals = self.workload.arrivals
        if self.world.producers.awaited:
            self._listing_from = len(arrivals) if self._listing_from is None else self._listing_from
        elif self._listing_from is not None:
            listed = slice(self._listing_from, None)
            arrivals[listed] = [arrival._replace(at_ms=self._latest_ms) for arrival in arrivals[listed]]
            self._listing_from = None
