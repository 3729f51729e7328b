"""Placeholders: pause pods that hold a gang's room. This keeps them to the number that it wants."""

from collections import Counter
from itertools import islice

from msgspec.structs import replace

from berth.model.applications import Application
from berth.model.base import Map
from berth.model.commands import CreatePlaceholder, DeletePlaceholder
from berth.model.events import Outcome
from berth.model.state import PlaceholderRequest, PodState
from berth.policy.applications import role_of
from berth.policy.yunikorn import is_sized_for, placeholder_for, placeholder_names
from berth.scheduler.gangs.progress import places_left, update
from berth.scheduler.workloads import Workload, Workloads, workload_of
from berth.state.decider import Outbox
from berth.state.world import World

# How long later pods wait for a gang's placeholders to appear. It bounds the harm of a stuck creation.
FORMING_MS = 10_000
# A placeholder that was created but is never seen was deleted while the source was away.
SIGHTING_MS = 60_000
FIRST_RETRY_MS = 1_000
MAX_DOUBLINGS = 6

# By role, bound ones first.
Kept = dict[str, list[PodState]]


def forming_until(workload: Workload) -> int:
    """Until when a reserving gang keeps its place in the order without its placeholders."""
    return max((r.asked_ms + FORMING_MS for r in workload.requests.values() if not r.error), default=0)


def creation_error(workload: Workload) -> str:
    return min((request.error for request in workload.requests.values() if request.error), default="")


class Placeholders:
    def __init__(self, world: World, workloads: Workloads) -> None:
        self._world = world
        self._workloads = workloads

    def prune(self, outbox: Outbox, workload: Workload, reason: str) -> Kept:
        """Deletes the placeholders that nothing wants, and returns the rest."""
        nodes, left = self._world.cluster.nodes, places_left(workload)
        basis = (nodes.layout, workload.gang and workload.gang.task_groups, left.keys())
        if (known := workload.known_placeholders) and known[0] == basis:
            # None has come or changed since all were last found wanted, but for leaving.
            now = self._world.pods.by_uid.get
            kept = {role: [each for each in known[1][role] if now(each.pod.uid) is each] for role in left}
            if all(len(kept[role]) <= left[role] for role in left):
                return kept
        kept, live = {role: [] for role in left}, self._workloads.live(workload.placeholders)
        for state in sorted(live, key=lambda state: not state.node):
            role, lost = role_of(state.pod), bool(state.node) and nodes.node(state.node) is None
            if (
                not lost
                and is_sized_for(state.pod, workload.gang)
                and len(kept.get(role, ())) < left.get(role, 0)
            ):
                kept[role].append(state)
            elif state.retry_ms <= outbox.now_ms:
                outbox.about(state.pod, DeletePlaceholder, reason="NodeLost" if lost else reason)
        all_wanted = sum(map(len, kept.values())) == len(live)
        workload.known_placeholders = (basis, {role: [*kept[role]] for role in kept}) if all_wanted else None
        return kept

    def top_up(self, outbox: Outbox, workload: Workload, kept: Kept) -> None:
        record, gang, now_ms = workload.record, workload.gang, outbox.now_ms
        requests = workload.requests.values()
        coming = Counter(r.task_group for r in requests if r.expires_ms is None or r.expires_ms > now_ms)
        missing = {
            role: left - len(kept[role]) - coming[role] for role, left in places_left(workload).items()
        }
        if record is None or gang is None or not workload.live or max(missing.values(), default=0) <= 0:
            return
        members = self._workloads.live(workload.members)
        owner = min(members, key=lambda state: state.pod.uid != gang.originator_uid).pod
        update(outbox, workload, attempt=gang.attempt + 1)
        for role, number in missing.items():
            names = placeholder_names(owner, gang, role)
            unused = (name for name in names if self._world.pods.named(f"{owner.namespace}/{name}") is None)
            for name in islice(unused, max(0, number)):
                manifest = placeholder_for(name, owner, record, gang, role, self._world.config)
                outbox.command(
                    CreatePlaceholder,
                    namespace=owner.namespace,
                    name=name,
                    application=workload.name,
                    task_group=role,
                    manifest=manifest,
                )

    def requested(self, command: CreatePlaceholder) -> None:
        request = PlaceholderRequest(
            key=command.pod_key,
            application=command.application,
            task_group=command.task_group,
            command_id=command.id,
            asked_ms=command.at_ms,
        )
        self._workloads.put_request(request.key, request)

    def answered(self, outcome: Outcome) -> None:
        request = self._workloads.request(outcome.target)
        if request is None or request.command_id != outcome.command_id or request.expires_ms is not None:
            return
        gang = self._workloads.by_key[workload_of(request)].gang
        retry_ms = FIRST_RETRY_MS << min(gang.attempt if gang else 0, MAX_DOUBLINGS)
        expires_ms = self._world.time_of(outcome) + (SIGHTING_MS if outcome.applied else retry_ms)
        error = "" if outcome.applied else outcome.message or outcome.reason or "refused"
        self._workloads.put_request(request.key, replace(request, expires_ms=expires_ms, error=error))

    def handed_over(self, command: DeletePlaceholder) -> None:
        workload, state = self._workloads.of_pod.get(command.uid), self._world.pods.by_uid.get(command.uid)
        if workload is not None and workload.record is not None and workload.gang and state is not None:
            role, taken = role_of(state.pod), workload.gang.taken
            gang = replace(workload.gang, taken=Map({**taken, role: taken.get(role, 0) + 1}))
            self._workloads.put_record(workload.key, replace(workload.record, gang=gang))

    def drop_lapsed_requests(self, record: Application) -> None:
        """A new attempt stands in for every request that has had its answer."""
        workload = self._workloads.by_key.get(record.workload)
        if workload is None or (workload.gang and workload.gang.attempt) == (
            record.gang and record.gang.attempt
        ):
            return
        for request in list(workload.requests.values()):
            if request.error or record.gang is None or (request.expires_ms or 2**62) <= self._world.now_ms:
                self._workloads.put_request(request.key, None)
