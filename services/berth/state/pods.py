"""The assume cache: every live pod by UID, and the room that each is charged."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Set

from msgspec.structs import replace

from berth.model import events
from berth.model.commands import (
    DEFRAGMENT,
    UNSCHEDULABLE,
    Bind,
    DeallocateClaim,
    DeletePlaceholder,
    Evict,
    FailPod,
    Notice,
    PodOrder,
    Unschedulable,
)
from berth.model.devices import ResourceClaim
from berth.model.events import CommandDeferred, Outcome
from berth.model.hami import ALLOCATED, with_annotated
from berth.model.notes import Reservation, Timer
from berth.model.pods import DELETION_MS, Pod
from berth.model.state import Origin, PodState, PromisedDevices, Tombstone
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.hosts import NOMINATED, SETTLED, TERMINATING, Occupant
from berth.policy.membership import GroupRef, group_of
from berth.policy.moves import MAX_MOVE_PLANS
from berth.policy.ownership import is_placeholder
from berth.state.budgets import Budgets
from berth.state.claims import PodClaims
from berth.state.daemons import Daemons
from berth.state.journal import Journal, Table
from berth.state.unconfirmed import OpenBind, Unconfirmed

# Told of each change: the old and new state, then the old and new occupant.
Observer = Callable[[PodState | None, PodState | None, Occupant | None, Occupant | None], None]

MAX_TOMBSTONES = 10_000
_FIRST_BIND_RETRY_MS = 1_000
_FIRST_ENDING_RETRY_MS = 5_000
_MAX_DOUBLINGS = 6


class Pods:
    def __init__(self, cluster: Cluster, budgets: Budgets, timers: Table[Timer], journal: Journal) -> None:
        # In order of arrival.
        self.by_uid: dict[str, PodState] = {}
        self.arrivals = 0
        self.observer: Observer | None = None
        # Told of a pod that has been deleted or has failed, just before it is forgotten.
        self.on_lost: Callable[[PodState], None] | None = None
        # Told of the old and the new pod, whenever one comes, goes or is replaced by a later sight of it.
        self.on_change: Callable[[Pod | None, Pod | None], None] | None = None
        # The UIDs of those that still take room on a node, and have been told to go.
        self.leaving: dict[str, None] = {}
        self.daemons = Daemons()
        self.heeds_foreign_nominations = True
        self._timers = timers
        self.unconfirmed = Unconfirmed()
        self.claims = PodClaims(cluster)
        self._uid_by_key: dict[str, str] = {}
        # Each group's pods, from when they are first asked for.
        self._members: dict[GroupRef, set[str]] | None = None
        self._tombstones: OrderedDict[str, int] = OrderedDict()
        self._cluster = cluster
        self._inventory = cluster.devices.inventory
        self._budgets = budgets
        self._journal = journal

    def named(self, key: str) -> PodState | None:
        return self.by_uid.get(self._uid_by_key.get(key, ""))

    def members(self, ref: GroupRef) -> list[PodState]:
        """In order of arrival."""
        if self._members is None:
            self._members = {}
            for state in self.by_uid.values():
                self._regroup(self._members, None, state.pod)
        return sorted(
            map(self.by_uid.__getitem__, self._members.get(ref, ())), key=lambda state: state.arrival
        )

    @staticmethod
    def _regroup(members: dict[GroupRef, set[str]], before: Pod | None, after: Pod | None) -> None:
        if before is not None and (ref := group_of(before)) is not None:
            members[ref].remove(before.uid)
            if not members[ref]:
                del members[ref]
        if after is not None and (ref := group_of(after)) is not None:
            members.setdefault(ref, set()).add(after.uid)

    def has_gone(self, uid: str) -> bool:
        return uid in self._tombstones and uid not in self.by_uid

    def contradicts(self, pod: Pod) -> bool:
        """Whether a pod in a list that is newer than all else known shows that the cluster went back."""
        state = self.by_uid.get(pod.uid)
        if pod.finished or state is None:
            return not pod.finished and pod.uid in self._tombstones
        return self._bind_undone(state, pod) or self._ending_undone(state, pod)

    def believe(self, pod: Pod, origin: Origin, at_ms: int, ours: bool) -> None:
        """Takes a listed pod as it is. Only a command that may still land keeps its hold on it."""
        state = self.by_uid.get(pod.uid)
        self._tombstones.pop(pod.uid, None)
        if state is not None:
            if self._ending_undone(state, pod):
                self._drop_claims_on(state)
                state = self._without_ending(replace(state, pod=replace(state.pod, terminating=False)))
            if self._bind_undone(state, pod):
                state = self._without_bind(replace(state, pod=replace(state.pod, node="")))
            self._put(pod.uid, state)
        self.seen(pod, origin, at_ms, ours)
        state = self.by_uid.get(pod.uid)
        if state is not None and not state.node and (bind := self.unconfirmed.take_open_bind(pod.uid)):
            state = self._without_hold(state)
            self._put(pod.uid, replace(state, node=bind.node, bind_id=bind.command_id, bound_ms=at_ms))

    def forget_plans(self) -> None:
        """What was written on waiting pods, or cleared away for them, may have been undone."""
        for uid in [uid for uid, state in self.by_uid.items() if not state.node]:
            state = self._without_hold(self.by_uid[uid])
            self._put(uid, replace(state, reported_reason="", reported_message=""))

    def _bind_undone(self, state: PodState, pod: Pod) -> bool:
        if state.pod.node:
            return pod.node != state.pod.node
        return not pod.node and self.unconfirmed.must_show(pod.uid, state.bind_id)

    def _ending_undone(self, state: PodState, pod: Pod) -> bool:
        ended = state.pod.terminating or self.unconfirmed.must_show(pod.uid, state.ending_id)
        return ended and not pod.terminating

    def _without_bind(self, state: PodState) -> PodState:
        self.unconfirmed.forget(state.pod.uid, state.bind_id)
        state = replace(state, devices=(), claims=())
        return replace(state, node="", bind_id="", bind_queued=False, volumes=(), partner_uid="")

    def _without_ending(self, state: PodState) -> PodState:
        self.unconfirmed.forget(state.pod.uid, state.ending_id)
        self._budgets.refund(state.pod)
        self._cluster.note(changes.VICTIMS | changes.LINGERING)
        return replace(state, ending_id="", partner_uid="")

    def seen(self, pod: Pod, origin: Origin, at_ms: int, ours: bool) -> None:
        state = self.by_uid.get(pod.uid)
        if state is not None:
            self._seen_again(state, pod, origin, at_ms, ours)
            return
        if pod.created_ms <= self._tombstones.get(pod.uid, pod.created_ms - 1):
            return
        if (namesake := self.named(pod.key)) is not None:
            # A list is the truth of the moment, whatever the creation times say.
            if pod.created_ms < namesake.pod.created_ms and origin == namesake.origin:
                return
            self.remove(namesake.pod.uid)
        if not pod.finished:
            self.arrivals += 1
            waiting = (ours or self.heeds_foreign_nominations) and not pod.node and not pod.terminating
            self._uid_by_key[pod.key] = pod.uid
            self._put(
                pod.uid,
                PodState(
                    origin=origin,
                    arrival=self.arrivals,
                    node=pod.node,
                    bound_ms=min(pod.started_ms or at_ms, at_ms) if pod.node else 0,
                    held_node=pod.nominated_node if waiting else "",
                    pod=pod,
                ),
            )

    def _seen_again(self, state: PodState, pod: Pod, origin: Origin, at_ms: int, ours: bool) -> None:
        old = state.pod
        if pod.finished:
            self.remove(pod.uid, lost=pod.phase == "Failed")
            return
        # Neither a binding nor a deletion can be taken back, and a UID keeps its address.
        node, terminating = pod.node or old.node, pod.terminating or old.terminating
        if (node, terminating, old.name, old.namespace) != (
            pod.node,
            pod.terminating,
            pod.name,
            pod.namespace,
        ):
            pod = replace(pod, node=node, terminating=terminating, name=old.name, namespace=old.namespace)
        if old.claim_names and not pod.claim_names:
            pod = replace(pod, claim_names=old.claim_names)
        if not state.node and (node or terminating or not ours):
            state = self._without_hold(state)
            if self.heeds_foreign_nominations and not (node or terminating):
                # Another scheduler's nomination is the room that it has cleared.
                state = replace(state, held_node=pod.nominated_node)
        if terminating and state.ending_id:
            self.unconfirmed.forget(pod.uid, state.ending_id)
        if node and not old.node:
            if node != state.node and (state.devices or state.claims):
                self._leave_promises(state)
                state = replace(state, devices=(), claims=())
            self._end_assumption(state)
            state = replace(state, bound_ms=at_ms, bind_id="", bind_queued=False)
            if state.partner_uid:
                state = replace(state, partner_uid="")
                self._cluster.note(changes.VICTIMS)
        if pod.labels != old.labels or not _same_annotations(old, pod, leaving=bool(state.ending_id)):
            self._cluster.note(changes.VICTIMS)
        self._put(pod.uid, replace(state, pod=pod, origin=origin, node=node or state.node))

    def remove(self, uid: str, lost: bool = True) -> None:
        state = self.by_uid.get(uid)
        if state is None:
            return
        if lost and self.on_lost is not None:
            self.on_lost(state)
        if not state.node:
            self._without_hold(state)
        self._leave_promises(state)
        self._end_assumption(state)
        self.unconfirmed.forget(uid, state.ending_id)
        self._put(uid, None)
        del self._uid_by_key[state.pod.key]
        self.bury(Tombstone(uid, state.pod.created_ms))

    def _end_assumption(self, state: PodState) -> None:
        if state.bind_id:
            self.unconfirmed.bind_overtaken(state.pod.uid, OpenBind(state.bind_id, state.node))

    def _leave_promises(self, state: PodState) -> None:
        if state.claims:
            applied = self.unconfirmed.was_applied(state.pod.uid, state.bind_id)
            self.claims.pod_gone(state, "" if applied else state.bind_id)

    def claim_changed(self, claim: ResourceClaim, present: bool) -> None:
        self.claims.claim_changed(claim, present)
        for state in filter(None, map(self.by_uid.get, self.claims.users(claim))):
            new = self.claims.resolved(state)
            if state.deallocation_id and (claim.devices is None or not present):
                new = replace(new, deallocation_id="")
            if not state.node:
                if new.pod is not state.pod and not state.held_node:
                    new = replace(new, reported_reason="", reported_message="")
                if any(entry.spec is None for entry in new.pod.spec.resource_claims):
                    self._cluster.note(changes.DEVICES)
            if new is not state or (state.node and not state.devices):
                self._store(state.pod.uid, new)

    def backing_changed(self, resources: Set[str]) -> None:
        """A class has begun or ceased to serve these extended resources."""
        for state in [s for s in self.by_uid.values() if not resources.isdisjoint(s.pod.spec.requests)]:
            self._put(state.pod.uid, self.claims.resolved(state))

    def bury(self, tombstone: Tombstone) -> None:
        self._tombstones[tombstone.uid] = tombstone.created_ms
        if len(self._tombstones) > MAX_TOMBSTONES:
            self._tombstones.popitem(last=False)

    def ordered(self, command: PodOrder) -> None:
        state = self.by_uid.get(command.uid)
        if state is None:
            return
        if isinstance(command, Bind):
            if state.pod.node:
                return
            state = replace(
                state,
                node=command.node,
                bound_ms=command.at_ms,
                bind_id=command.id,
                bind_queued=True,
                volumes=command.volumes,
                devices=command.devices,
                claims=command.claims and tuple(claim for claim in command.claims if claim.allocate),
                held_node="",
                reported_reason="",
                reported_message="",
            )
        elif isinstance(command, Unschedulable):
            if not state.node:
                state = replace(
                    self._without_hold(state), held_node=command.nominated_node, devices=command.devices
                )
            state = replace(state, reported_reason=command.reason, reported_message=command.message)
        elif isinstance(command, DeallocateClaim):
            state = replace(state, deallocation_id=command.id)
        elif isinstance(command, Notice):
            state = replace(state, noticed=True)
        elif isinstance(command, DeletePlaceholder):
            self._replace(state, command)
            return
        elif isinstance(command, Evict):
            self._budgets.spend(state.pod)
            if command.reason == DEFRAGMENT:
                self._moved_for(command)
            state = replace(state, ending_id=command.id)
        elif isinstance(command, FailPod):
            state = replace(state if state.node else self._without_hold(state), ending_id=command.id)
        self._put(command.uid, state)

    def _moved_for(self, command: Evict) -> None:
        """The evictions of one plan count once."""
        state = self.by_uid.get(command.preemptor_uid)
        if state is not None and not (state.move_plans and state.moved_ms == command.at_ms):
            self._put(state.pod.uid, replace(state, move_plans=state.move_plans + 1, moved_ms=command.at_ms))

    def inherit(self, uid: str, place: Reservation, at_ms: int) -> None:
        """Gives a new pod the place that was held for a moved one."""
        state = replace(self.by_uid[uid], held_node=place.node, devices=place.devices)
        self._put(uid, replace(state, move_plans=MAX_MOVE_PLANS, moved_ms=at_ms))

    def deferred(self, notice: CommandDeferred) -> None:
        state = self.by_uid.get(notice.target)
        if state is not None and state.bind_id == notice.command_id:
            self._put(notice.target, replace(state, bind_queued=False))

    def settled(self, outcome: Outcome, at_ms: int) -> None:
        """Only the outcome of the very command that a pod waits on can change it."""
        self.unconfirmed.answered(outcome.target, outcome.command_id)
        self.claims.settled(outcome)
        state = self.by_uid.get(outcome.target)
        if state is None or not outcome.command_id:
            return
        if outcome.command_id == state.bind_id:
            if outcome.applied or (outcome.reason == events.BOUND_ELSEWHERE and outcome.node):
                self.unconfirmed.applied(outcome.target, outcome.command_id)
                state = replace(
                    state, bind_queued=False, node=state.node if outcome.applied else outcome.node
                )
            else:
                state = _backed_off(self._without_bind(state), at_ms, _FIRST_BIND_RETRY_MS)
        elif outcome.command_id == state.deallocation_id and not outcome.applied:
            state = _backed_off(replace(state, deallocation_id=""), at_ms, _FIRST_BIND_RETRY_MS)
        elif outcome.command_id != state.ending_id:
            return
        elif outcome.applied or outcome.reason == events.GONE:
            if not state.pod.terminating:
                self.unconfirmed.applied(outcome.target, outcome.command_id)
            return
        else:
            if outcome.command_type == DeletePlaceholder.__name__:
                self._drop_claims_on(state)
            state = _backed_off(self._without_ending(state), at_ms, _FIRST_ENDING_RETRY_MS)
        self._put(outcome.target, state)

    def records(self) -> Iterator[PodState | PromisedDevices | Tombstone]:
        yield from self.by_uid.values()
        yield from self.claims.records()
        yield from (Tombstone(uid, created_ms) for uid, created_ms in self._tombstones.items())

    def restore(self, state: PodState) -> None:
        self._uid_by_key[state.pod.key] = state.pod.uid
        self.claims.follow(state.pod.uid, state.pod)
        self._store(state.pod.uid, state)

    def _replace(self, placeholder: PodState, command: DeletePlaceholder) -> None:
        member = self.by_uid.get(command.member_uid)
        in_place = False
        if member is not None and not member.node:
            in_place = bool(placeholder.node) and command.member_node == placeholder.node
            devices = placeholder.devices if in_place else ()
            member = replace(member, held_node=command.member_node, partner_uid=command.uid, devices=devices)
            self._put(command.member_uid, member)
        partner = command.member_uid if in_place else ""
        self._put(command.uid, replace(placeholder, ending_id=command.id, partner_uid=partner))

    def _drop_claims_on(self, placeholder: PodState) -> None:
        """It names its member only if that takes its very place. Refusals are rare enough for a search."""
        uid = placeholder.pod.uid
        for member in [
            state for state in self.by_uid.values() if state.partner_uid == uid and not state.node
        ]:
            self._put(member.pod.uid, replace(member, held_node="", partner_uid="", devices=()))

    def _without_hold(self, state: PodState) -> PodState:
        """A placeholder that the pod was replacing is charged again until it has gone."""
        if not state.held_node and not state.partner_uid:
            return state
        placeholder = self.by_uid.get(state.partner_uid)
        if placeholder is not None and placeholder.partner_uid == state.pod.uid:
            self._put(state.partner_uid, replace(placeholder, partner_uid=""))
        return replace(state, held_node="", partner_uid="", devices=state.devices if state.node else ())

    def _put(self, uid: str, new: PodState | None) -> None:
        pod = (new or self.by_uid[uid]).pod
        if not pod.spec.resource_claims and not (self._inventory.backed and self._may_be_charged(pod)):
            self._store(uid, new)
            return
        sharers = self.claims.follow(uid, new.pod if new else None)
        self._store(uid, new and self.claims.resolved(new))
        for sharer in sharers:
            self._store(sharer, self.claims.resolved(self.by_uid[sharer]))

    def _may_be_charged(self, pod: Pod) -> bool:
        """For devices of a class, though it has no claim."""
        return not self._inventory.backed.keys().isdisjoint(pod.spec.requests) or is_placeholder(pod)

    def _store(self, uid: str, new: PodState | None) -> None:
        old = self.by_uid.get(uid)
        self._journal.remember(self._store, uid, old)
        if new is None:
            del self.by_uid[uid]
        else:
            self.by_uid[uid] = new
        if new is not None and new.node and new.leaving:
            self.leaving[uid] = None
        elif uid in self.leaving:
            del self.leaving[uid]
            self._timers.put(uid, None)
        before, after = old.pod if old else None, new.pod if new else None
        if self._members is not None and before is not after:
            self._regroup(self._members, before, after)
        # A pod that belongs to its node has an owner or an annotation that says so.
        marked = (before and (before.owner or before.annotations)) or (
            after and (after.owner or after.annotations)
        )
        if marked and before is not after and self.daemons.follow(before, after):
            # An emptied node now holds more, or less.
            self._cluster.note_altered(len({pod.node for pod in (before, after) if pod}))
        if (new and new.reported_reason) or (old and old.reported_reason):
            waits = (
                new is not None and new.reported_reason == UNSCHEDULABLE and not new.node and not new.leaving
            )
            self._cluster.waiting.put(uid, after if waits else None)
        self._charge(uid, old, new)
        partner_uid = (new and new.partner_uid) or (old and old.partner_uid)
        if partner_uid and (partner := self.by_uid.get(partner_uid)) is not None:
            self._charge(partner_uid, partner, partner)
        if before is not after and self.on_change is not None:
            self.on_change(before, after)

    def _charge(self, uid: str, old: PodState | None, new: PodState | None) -> None:
        before = self._cluster.occupants.get(uid)
        after = None if new is None else self._occupant(new)
        self._cluster.set_occupant(uid, after)
        if self.observer is not None:
            self.observer(old, new, before, after)

    def _occupant(self, state: PodState) -> Occupant | None:
        pod = state.pod
        partner = self.by_uid.get(state.partner_uid) if state.partner_uid else None
        paired = partner is not None and partner.partner_uid == pod.uid
        # A member stands in for its placeholder from the decision on, at the placeholder's size.
        if partner is not None and paired and state.node and not partner.node:
            return None
        if state.node:
            presence = TERMINATING if pod.terminating else SETTLED
            devices = with_annotated(pod, state.devices) if ALLOCATED in pod.annotations else state.devices
            # Bound by someone else, it has or needs devices that its claims do not show yet.
            unknown = pod.spec.resource_claims and not devices and self.claims.are_unallocated(pod)
            chosen = None if unknown or (pod.annotations and not devices and is_placeholder(pod)) else devices
            return Occupant(pod, state.node, pod.spec.requests, presence, state.volumes, chosen, state.claims)
        if not state.held_node:
            return None
        requests = partner.pod.spec.requests if partner is not None and paired else pod.spec.requests
        presence = SETTLED if state.partner_uid else NOMINATED
        return Occupant(pod, state.held_node, requests, presence, devices=state.devices or None)


def _same_annotations(old: Pod, new: Pod, leaving: bool) -> bool:
    """The time of its deletion makes no new victim of a pod that was told to leave."""
    if old.annotations == new.annotations:
        return True
    return leaving and {**old.annotations, DELETION_MS: ""} == {**new.annotations, DELETION_MS: ""}


def _backed_off(state: PodState, at_ms: int, first_ms: int) -> PodState:
    delay = first_ms << min(state.failures, _MAX_DOUBLINGS)
    return replace(state, failures=state.failures + 1, retry_ms=at_ms + delay)
