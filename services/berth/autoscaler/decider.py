"""The autoscaler: it follows the scheduler, buys nodes for the pods that wait, and removes unneeded ones."""

from collections import Counter
from collections.abc import Iterator

from berth.autoscaler.demand import Demand, is_waiting
from berth.autoscaler.drains import Drains
from berth.autoscaler.groups import Group
from berth.autoscaler.membership import Membership
from berth.autoscaler.pace import Pace
from berth.autoscaler.scale_up import ScaleUpPlan, plan_scale_up
from berth.autoscaler.searches import Searches, search_timers
from berth.autoscaler.sizes import Sizes, size_timers
from berth.autoscaler.supply import Supply
from berth.autoscaler.tenancy import Tenancy
from berth.autoscaler.unneeded import find_unneeded
from berth.autoscaler.verdicts import Finding, Verdicts
from berth.autoscaler.window import LONG_BACKLOG, Window
from berth.config.settings import Config
from berth.model.applications import Application
from berth.model.commands import UNSCHEDULABLE, ScaleGroup, Unschedulable
from berth.model.devices import DeviceClass, ResourceSlice
from berth.model.events import ListEnded, NodeSeen, ObjectGone, ObjectSeen, Outcome
from berth.model.notes import FIRST_RELEASE, Submitter
from berth.model.objects import NodeGroup
from berth.model.records import Record, StateRecord
from berth.model.rounds import AUTOSCALER, Round
from berth.model.scaling import NO_GROUP, Drain, GroupState, ScaleVerdict, ScanState
from berth.model.state import PodState
from berth.model.storage import AttachLimits
from berth.placement.hosts import Occupant
from berth.state.decider import Outbox, WorldDecider

_HALTED = Finding(NO_GROUP, "scaling is halted, because too many of the cluster's nodes are not ready")


class Autoscaler(WorldDecider):
    service = AUTOSCALER
    follows_scheduler = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        world = self.world
        self._sizes = Sizes(world.journal)
        self._drains = Drains(world, lambda pod: self._demand.in_live_gang(pod))
        self._verdicts = Verdicts(world.journal)
        self._pace = Pace()
        self._follow_workloads()
        # Caches. The timers are those after the last pass, and are read only while nothing has changed.
        self._membership: Membership | None = None
        self._timers: list[int] | None = None

    def _follow_workloads(self) -> None:
        world = self.world
        self._tenancy = Tenancy(world)
        self._demand = Demand(world, self._tenancy.workloads)
        world.pods.observer, world.reservations.observer = (
            self._pod_changed,
            self._tenancy.reservation_changed,
        )

    def configure(self, config: Config) -> None:
        kept = list(self._tenancy.records())
        super().configure(config)
        self._follow_workloads()
        for record in kept:
            self._tenancy.workloads.restore(record)
        self._membership = None
        self._pace.note_change()

    def cluster_went_back(self) -> None:
        self._tenancy.forget_gangs()
        self._sizes.forget_granted()
        self._drains.call_off(self._groups(self.world.now_ms), "the cluster was restored from a backup")

    def apply(self, record: Record) -> None:
        if isinstance(record, Round) and record.service == self.service:
            self._tenancy.forget_changes()
            if record.limit and (record.decisions or self._is_due(record.now_ms)):
                self._pace.note_scan(record.now_ms, bool(record.decisions), self._batch_ms)
                self._timers = None
        else:
            self._pace.note_change()
            self._observe(record)
        if isinstance(record, Round) and record.version == FIRST_RELEASE:
            self._tenancy.workloads.forget_submitters()
        super().apply(record)

    def plan(self, outbox: Outbox) -> None:
        now_ms, settings = outbox.now_ms, self.world.config.scale_down
        if not self._is_due(now_ms):
            return
        self._sizes.review(outbox, self._groups(now_ms))
        groups = self._groups(now_ms)
        self._drains.review(outbox, groups)
        if self._current_membership().is_failing(groups):
            self._halt(outbox)
            return
        if not self._demand.waiting or now_ms >= self._pace.gathering_until_ms(self._batch_ms):
            wanted = self._scale_up(outbox, groups)
            if settings is not None:
                groups, drains = self._groups(now_ms), self._drains.by_node
                unneeded = find_unneeded(
                    self.world, self._demand, settings, groups, drains, wanted, now_ms, self.round
                )
                self._drains.track(outbox, unneeded, "its pods no longer fit elsewhere")
                self._drains.begin(outbox, settings, unneeded)
        if settings is not None:
            self._drains.advance(outbox, settings, groups)

    def next_deadline(self) -> int | None:
        world, state = self.world, self._pace.state
        if world.producers.awaited:
            return world.lists_lapse_ms()
        if state.changed or state.scanned_ms is None:
            objects, waiting = len(world.pods.by_uid) + world.cluster.nodes.count, len(self._demand.waiting)
            behind = waiting > max(LONG_BACKLOG, len(self._verdicts))
            return self._pace.next_scan_ms(objects // 10 if behind else objects)
        if self._timers is None:
            self._timers = sorted(due for due in self._all_timers(state.scanned_ms) if due > state.scanned_ms)
        return self._timers[0] if self._timers else None

    def scale_up_plan(self, now_ms: int) -> ScaleUpPlan:
        """What a pass would buy. It changes nothing."""
        if not self._demand.waiting:
            return ScaleUpPlan([], [], [], Searches(self.world.timers, now_ms).notes())
        supply = Supply(self.world, self._groups(now_ms), now_ms)
        window = Window(self.world, supply, self._verdicts.get, self.round)
        return plan_scale_up(self.world, self._demand, self._tenancy.planner(), supply, window, now_ms)

    def snapshot(self) -> Iterator[StateRecord]:
        yield from super().snapshot()
        yield from self._tenancy.records()
        yield from self._sizes.states
        yield from self._drains.by_node
        yield from self._verdicts
        yield self._pace.state

    def restore(self, record: StateRecord) -> None:
        if isinstance(record, ScanState):
            self._pace.state = record
        elif isinstance(record, Application | Submitter | GroupState | Drain | ScaleVerdict):
            self._observe(record)
        else:
            super().restore(record)

    def gauges(self) -> dict[tuple[str, str], float]:
        figures: dict[tuple[str, str], float] = {}
        for group in self._groups(self.world.now_ms):
            figures["group_size", group.name] = group.size
            figures["upcoming_nodes", group.name] = group.coming + len(group.starting)
            figures["group_backing_off", group.name] = float(self.world.now_ms < group.state.retry_ms)
        counts = Counter(("scale_down_nodes", drain.phase) for drain in self._drains.by_node)
        counts.update(("scale_up_pods", verdict.reason) for verdict in self._verdicts)
        return figures | {key: float(count) for key, count in counts.items()}

    @property
    def _batch_ms(self) -> int:
        return round(self.world.config.autoscaler.batch_seconds * 1000)

    def _is_due(self, now_ms: int) -> bool:
        """A pass may always be repeated within its instant, which only a virtual clock can tell."""
        due_ms, state = self.next_deadline(), self._pace.state
        return due_ms is not None and (due_ms <= now_ms or (state.changed and now_ms == state.scanned_ms))

    def _all_timers(self, now_ms: int) -> Iterator[int]:
        groups = self._groups(now_ms)
        for group in groups:
            yield from size_timers(group)
        yield from self._drains.timers(groups)
        yield from self._demand.timers(now_ms)
        if self._demand.waiting:
            yield from search_timers(self.world.timers, now_ms)
            yield self._pace.gathering_until_ms(self._batch_ms)

    def _current_membership(self) -> Membership:
        if self._membership is None:
            self._membership = Membership(self.world)
        return self._membership

    def _groups(self, now_ms: int) -> list[Group]:
        return self._current_membership().survey(self._sizes.states, self._drains.removing(), now_ms)

    def _scale_up(self, outbox: Outbox, groups: list[Group]) -> set[str]:
        """Returns the nodes that waiting pods are counted for."""
        plan = self.scale_up_plan(outbox.now_ms)
        for group, nodes, pods in plan.purchases:
            self._sizes.grow(
                outbox, group, len(nodes), f"{len(nodes)} more node(s) for {pods} waiting pod(s)"
            )
        self._verdicts.log_changes(outbox, plan.findings)
        for note in plan.notes:
            outbox.add(note)
        if self.world.config.autoscaler.enforce_min and not plan.purchases:
            for group in groups:
                smallest = group.spec.min_size
                if group.size < smallest and outbox.now_ms >= group.state.retry_ms:
                    self._sizes.grow(outbox, group, smallest - group.size, f"its minimum is {smallest}")
        return {placement.node for placement in plan.placements}

    def _halt(self, outbox: Outbox) -> None:
        waiting = sorted(self._demand.waiting.values(), key=lambda state: state.arrival)
        self._verdicts.log_changes(outbox, ((state.pod, _HALTED) for state in waiting))
        self._drains.track(outbox, {}, _HALTED.message)

    def _observe(self, record: Record) -> None:
        match record:
            case Unschedulable(reason=reason) if reason == UNSCHEDULABLE:
                state = self.world.pods.by_uid.get(record.uid)
                # A watch brings a workload's pods one by one, where a file brings them all at once.
                if state is not None and state.reported_reason != reason and state.origin.listing:
                    self._pace.note_arrival(record.at_ms, self._batch_ms)
            case Outcome(command_type="ScaleGroup" | "TaintNode") if not self.world.producers.is_stale(
                record
            ):
                self._sizes.settled(record, self.world.time_of(record))
                if not record.applied:
                    self._drains.failed(record)
            case (
                NodeSeen()
                | ObjectSeen(object=NodeGroup() | AttachLimits() | ResourceSlice() | DeviceClass())
                | ObjectGone(kind="Node" | "NodeGroup" | "CSINode" | "ResourceSlice" | "DeviceClass")
                | ListEnded()
            ):
                self._membership = None
            case Round():
                self._pace.note_scheduler(record)
            case Application() | Submitter():
                self._tenancy.workloads.restore(record)
            case ScaleGroup():
                self._sizes.asked(record)
            case GroupState():
                self._sizes.put(record)
            case Drain():
                self._drains.put(record)
            case ScaleVerdict():
                for uid in filter(self._demand.waiting.__contains__, record.uids):
                    self._verdicts.put(uid, record)

    def _pod_changed(
        self, old: PodState | None, new: PodState | None, before: Occupant | None, after: Occupant | None
    ) -> None:
        self._tenancy.pod_changed(old, new, before, after)
        self._demand.pod_changed(old, new)
        if old is not None and is_waiting(old) and not is_waiting(new):
            self._verdicts.put(old.pod.uid, None)
