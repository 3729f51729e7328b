"""Berth's pods by workload, each charged to its workload's queue. All of it follows from the state."""

from collections.abc import Callable, Iterable, Iterator

from berth.model.applications import WAITING, Application, Gang
from berth.model.notes import Reservation, Submitter
from berth.model.state import PlaceholderRequest, PodState, ticket_of
from berth.placement.changes import VICTIMS
from berth.placement.hosts import Occupant
from berth.placement.labels import Labelled
from berth.planner.jobs import Job
from berth.planner.quota import Amounts, Ledger, Queue, add_to, with_pod_slot
from berth.policy.applications import reserves_room, role_of, workload_key
from berth.policy.gangs import GangSpec
from berth.policy.groups import group_spec
from berth.policy.membership import GroupRef, group_named
from berth.policy.ownership import is_ours
from berth.policy.topology import asks_for_topology
from berth.policy.yunikorn import declares_gang, gang_spec
from berth.scheduler.groups.members import Members
from berth.state.reservations import ended, occupant_of
from berth.state.world import World

# A set whose order depends on history, and must not show.
Keys = dict[str, None]
WorkloadRecord = Application | Submitter | PlaceholderRequest
_NO_GANG = GangSpec()
_NO_MEMBERS = Members()


class Workload:
    """The pods of one application in one namespace, by UID."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.name = key.partition("/")[2]
        # None unless a PodGroup or berth/gang makes it a gang.
        self.group = group_named(key)
        # The waiting members that complete such a gang's minimum, as its last visit found.
        self.planned: Keys = {}
        # Whether that visit found that a later one may move its members in the queue.
        self.holds_back = False
        self.record: Application | None = None
        # It has roles only while the gang is reserving or running.
        self.spec = _NO_GANG
        # Kept only when limits or fair share ask who it is charged to.
        self.submitter: Submitter | None = None
        self.queue: Queue | None = None
        self.members: Keys = {}
        # How many members are not leaving.
        self.live = 0
        # Those members, if it is a group.
        self.present = Members() if self.group else _NO_MEMBERS
        # Members and placeholders that have no node.
        self.unplaced: Keys = {}
        # Its gang as a job, until anything of its own changes: what else that rests on, and since when.
        self.known_job: tuple[object, int, Job | None] | None = None
        # What its placeholders were last judged by, and those by role, until one comes or changes.
        self.known_placeholders: tuple[object, dict[str, list[PodState]]] | None = None
        # By role, the members that have a node and are not leaving.
        self.running: dict[str, Keys] = {}
        # The members that declare a gang.
        self.declarers: Keys = {}
        # The members that ask for topology.
        self.constrained: Keys = {}
        self.placeholders: Keys = {}
        self.requests: dict[str, PlaceholderRequest] = {}
        self.reservations: dict[str, Reservation] = {}
        # The places that are held for its moved pods' replacements.
        self.moves: Keys = {}
        # Kept only when there are queues: what takes room, whether it is leaving, and the sum.
        self.charges: dict[str, tuple[Occupant, bool]] = {}
        self.used: Amounts = {}

    def plan_for(self, uids: Iterable[str]) -> None:
        self.planned = dict.fromkeys(uids)
        self.known_job = None

    @property
    def gang(self) -> Gang | None:
        return self.record.gang if self.record else None

    @property
    def job_name(self) -> str:
        """Its gang's namespace and name, as its user gave them."""
        return f"{self.group.namespace}/{self.group.name}" if self.group else self.key

    @property
    def starts(self) -> bool:
        """Whether its next pod makes one more running application in its queue."""
        return not self.charges


class Changes:
    """What has changed since those who act on it last looked."""

    def __init__(self) -> None:
        self.pods: Keys = {}
        self.workloads: Keys = {}
        # Those that have started or stopped where running applications are limited, and have pods waiting.
        self.started: dict[Workload, None] = {}
        # Those whose members and status may need telling.
        self.groups: set[GroupRef] = set()
        # Those that may count differently against their queues.
        self.promises: set[GroupRef] = set()
        self.namespaces: Keys = {}

    def group(self, ref: GroupRef) -> None:
        self.workloads[ref.workload] = None
        self.groups.add(ref)
        self.promises.add(ref)


class Workloads:
    def __init__(self, world: World, ledger: Ledger, changes: Changes) -> None:
        self.by_key: dict[str, Workload] = {}
        self.of_pod: dict[str, Workload] = {}
        self.gangs: dict[str, Workload] = {}
        # The gangs that have changed, and the workloads whose queue has, since `Residents` last looked.
        self.changed_gangs: dict[Workload, None] = {}
        # Changes when pods that take room move to another queue, or become a gang or cease to be one.
        self.records_version = 0
        # Told the UIDs of such pods.
        self.on_requeued: Callable[[Iterable[str]], None] = lambda uids: None
        self.tracks_users = ledger.tracks_users
        self._submitted: Keys = {}
        self._grouped: Labelled[GroupRef] = Labelled()
        self._world = world
        self._ledger = ledger
        self._changes = changes
        self._requests: dict[str, PlaceholderRequest] = {}

    def gangs_of(self, object_key: str) -> set[GroupRef]:
        """The gangs that an object of this namespace and name declares."""
        return self._grouped.anchored([[(object_key, None)]])

    def states(self, uids: Iterable[str]) -> list[PodState]:
        """In order of creation, then of appearance."""
        states = map(self._world.pods.by_uid.__getitem__, uids)
        return sorted(states, key=ticket_of)

    def live(self, uids: Iterable[str]) -> list[PodState]:
        """Those of `states` that are not leaving."""
        return [state for state in self.states(uids) if not state.leaving]

    def request(self, key: str) -> PlaceholderRequest | None:
        return self._requests.get(key)

    def put_record(self, key: str, record: Application | None) -> None:
        workload = self.by_key.get(key)
        if workload is None:
            return
        old, workload.record = workload.record, record
        workload.known_job = None
        self._world.journal.remember(self.put_record, key, old)
        self._changes.workloads[key] = None
        if workload.group is not None:
            self._changes.group(workload.group)
        if _declaration(old) != _declaration(record):
            self.changed_gangs[workload] = None
            self.records_version += 1
            self._world.cluster.note(VICTIMS)
            gang = workload.gang
            workload.spec = _spec(record.namespace, gang) if record and gang else _NO_GANG
            self.gangs.pop(key, None)
            if gang is not None:
                self.gangs[key] = workload
            if workload.group is not None:
                self._grouped.discard(workload.group)
                if gang is not None:
                    self._grouped.add(workload.group, [(workload.group.object_key, None)])
            if not _is_gathering(old) or not _is_gathering(record):
                self._changes.pods.update(workload.unplaced)
        if _membership(old) != _membership(record):
            self._move(workload, old)

    def put_submitter(self, key: str, submitter: Submitter | None) -> None:
        workload = self.by_key.get(key)
        if workload is None or not self.tracks_users or workload.submitter == submitter:
            return
        self._world.journal.remember(self.put_submitter, key, workload.submitter)
        workload.submitter = submitter
        include(self._submitted, key, 1 if submitter else -1)
        self._changes.workloads[key] = None
        self._move(workload, workload.record)

    def forget_submitters(self) -> None:
        for key in list(self._submitted):
            self.put_submitter(key, None)

    def _move(self, workload: Workload, old: Application | None) -> None:
        """Takes it out of the queue that it joined with the old record, and into the one that it has now."""
        self._charge_queue(workload, -1)
        if workload.queue is not None and old is not None:
            self._ledger.leave(workload.queue, old)
        workload.queue = self._ledger.join(workload.record, workload.submitter) if workload.record else None
        self._charge_queue(workload, 1)
        if workload.queue is not None and workload.unplaced:
            self._ledger.shifted[workload] = None
        self._changes.pods.update(workload.unplaced)

    def put_request(self, key: str, request: PlaceholderRequest | None) -> None:
        old = self._requests.pop(key, None)
        self._world.journal.remember(self.put_request, key, old)
        if old is not None:
            del self.by_key[workload_of(old)].requests[key]
            self._changes.workloads[workload_of(old)] = None
        if request is not None and (workload := self.by_key.get(workload_of(request))):
            self._requests[key] = workload.requests[key] = request
            self._changes.workloads[workload.key] = None

    def records(self) -> Iterator[WorkloadRecord]:
        yield from filter(None, (self.by_key[key].submitter for key in sorted(self._submitted)))
        yield from (record for key in sorted(self.by_key) if (record := self.by_key[key].record))
        yield from (self._requests[key] for key in sorted(self._requests))

    def restore(self, record: WorkloadRecord) -> None:
        if isinstance(record, Application):
            self.put_record(record.workload, record)
        elif isinstance(record, Submitter):
            self.put_submitter(record.workload, record)
        else:
            self.put_request(record.key, record)

    def pod_changed(self, old: PodState | None, new: PodState | None, uid: str, now: Occupant | None) -> None:
        workload = was = self.of_pod.get(uid)
        if was is not None and old is not None:
            self._count(was, old, -1)
        if old is None or new is None or old.pod is not new.pod:
            workload = self._enrol(uid, was, new)
        if workload is not None and new is not None:
            self._count(workload, new, 1)
        if self._ledger.tree is not None:
            if was is not None and was is not workload:
                self._charge(was, uid, None, False)
            if workload is not None and new is not None:
                self._charge(workload, uid, now, new.leaving)
        if was is not None and was is not workload and not (was.members or was.placeholders or was.moves):
            self._end_run(was)

    def reservation_changed(self, old: Reservation | None, new: Reservation | None) -> None:
        if (either := new or old) is None:
            return
        workload, pod = self._workload(either.workload), either.pod
        workload.known_job = None
        self._changes.workloads[workload.key] = None
        if workload.group is not None:
            self._changes.promises.add(workload.group)
        if either.moved_uid:
            include(workload.moves, pod.uid, 1 if new else -1)
        elif new is None:
            workload.reservations.pop(pod.uid, None)
        else:
            workload.reservations[pod.uid] = new
        if self._ledger.tree is not None:
            self._charge(workload, pod.uid, occupant_of(new), False)
        if either.moved_uid and not (workload.members or workload.placeholders or workload.moves):
            # Its run outlasted its last pod, so that the replacement would keep its quota.
            self._end_run(workload)
            self._world.journal.remember(self._workload, workload.key)
            return
        self._discard_if_empty(workload)

    def _workload(self, key: str) -> Workload:
        return self.by_key.get(key) or self.by_key.setdefault(key, Workload(key))

    def _enrol(self, uid: str, was: Workload | None, state: PodState | None) -> Workload | None:
        if was is not None:
            del self.of_pod[uid]
            for group in (was.members, was.declarers, was.constrained, was.placeholders):
                group.pop(uid, None)
        if state is None or not is_ours(pod := state.pod, self._world.config):
            return None
        workload = self.of_pod[uid] = self._workload(workload_key(pod))
        if reserves_room(pod):
            workload.placeholders[uid] = None
        else:
            workload.members[uid] = None
            if declares_gang(pod):
                workload.declarers[uid] = None
            if pod.annotations and asks_for_topology(pod):
                workload.constrained[uid] = None
            if (
                workload.record is not None
                and was is not workload
                and not workload.live
                and not state.leaving
            ):
                self._end_run(workload)
                for reservation in list(workload.reservations.values()):
                    self._world.reservations.put(ended(reservation))
        if self._requests and pod.key in self._requests:
            self.put_request(pod.key, None)
        if workload.record is None and self._ledger.tree is not None:
            self._changes.workloads[workload.key] = None
        return workload

    def _count(self, workload: Workload, state: PodState, sign: int) -> None:
        pod = state.pod
        workload.known_job = None
        if sign > 0 and not state.leaving and pod.uid in workload.placeholders:
            workload.known_placeholders = None
        if not state.node or state.retry_ms:
            self._changes.pods[pod.uid] = None
        if not state.node:
            include(workload.unplaced, pod.uid, sign)
        if not state.leaving and pod.uid in workload.members:
            workload.live += sign
            if workload.group is not None:
                workload.present.count(state, sign)
            if state.node and (pod.annotations or workload.group) and (role := role_of(pod)):
                include(workload.running.setdefault(role, {}), pod.uid, sign)
        if workload.group is not None:
            self._changes.group(workload.group)
        if (
            workload.placeholders
            or workload.group is not None
            or workload.declarers
            or (workload.record is not None and workload.record.gang)
        ):
            self._changes.workloads[workload.key] = None
            self.changed_gangs[workload] = None

    def _charge(self, workload: Workload, uid: str, occupant: Occupant | None, leaving: bool) -> None:
        old, new = workload.charges.get(uid), None if occupant is None else (occupant, leaving)
        if old is new or (old and new and _weight(*old) == _weight(*new)):
            return
        started, queue = not workload.starts, workload.queue
        workload.charges.pop(uid, None)
        if new is not None:
            workload.charges[uid] = new
        for charge, sign in ((old, -1), (new, 1)):
            if charge is not None:
                add_to(workload.used, with_pod_slot(charge[0].requests), sign)
                if queue is not None:
                    self._ledger.charge(queue, *charge, sign)
        if queue is not None and workload.unplaced:
            self._ledger.shifted[workload] = None
        if queue is not None and started == workload.starts:
            if workload.unplaced and queue.counts_applications:
                self._changes.started[workload] = None
            self._ledger.count_running(queue, -1 if started else 1)

    def _charge_queue(self, workload: Workload, sign: int) -> None:
        if workload.queue is not None and workload.charges:
            for charge in workload.charges.values():
                self._ledger.charge(workload.queue, *charge, sign)
            self._ledger.count_running(workload.queue, sign)
            self.changed_gangs[workload] = None
            # They may be victims for other jobs now, and have another time limit.
            self._ledger.relieved.update(dict.fromkeys(workload.queue.lineage))
            self._world.cluster.note(VICTIMS)
            self.on_requeued(workload.charges)
            self.records_version += 1

    def _end_run(self, workload: Workload) -> None:
        """Its next pod is placed in a queue afresh, and starts a new gang."""
        for key in list(workload.requests):
            self.put_request(key, None)
        self.put_record(workload.key, None)
        self.put_submitter(workload.key, None)
        self._world.timers.put(workload.key, None)
        self._discard_if_empty(workload)

    def _discard_if_empty(self, workload: Workload) -> None:
        if not (workload.members or workload.placeholders or workload.reservations or workload.moves):
            del self.by_key[workload.key]
            self.changed_gangs.pop(workload, None)
            self._ledger.shifted.pop(workload, None)
            self._changes.started.pop(workload, None)


def _is_gathering(record: Application | None) -> bool:
    """Whether it is a group of which no member is tried, whatever else changes about it."""
    return record is not None and record.gang is not None and record.gang.phase == WAITING


def workload_of(request: PlaceholderRequest) -> str:
    return f"{request.key.partition('/')[0]}/{request.application}"


def include(keys: Keys, key: str, sign: int) -> None:
    if sign > 0:
        keys[key] = None
    else:
        keys.pop(key, None)


def _spec(namespace: str, gang: Gang) -> GangSpec:
    if not gang.is_live:
        return _NO_GANG
    return group_spec(namespace, gang, gang.quorum) if gang.quorum else gang_spec(namespace, gang)


def _weight(occupant: Occupant, leaving: bool) -> object:
    return occupant.requests, occupant.pod.spec.priority, leaving


def _declaration(record: Application | None) -> object:
    gang = record and record.gang
    return gang and (gang.phase, gang.reason, gang.task_groups, gang.parameters, gang.priority, gang.quorum)


def _membership(record: Application | None) -> object:
    return record and (record.queue, record.created_ms, record.arrival)
