"""A waiting gang as a job for the planner."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from berth.model.applications import Quorum
from berth.model.base import Map
from berth.model.devices import CLASS_QUOTA
from berth.model.pods import Pod, PodSpec
from berth.model.state import PodState
from berth.planner.jobs import Held, Job, PodSet, pod_sets
from berth.policy.applications import role_of
from berth.policy.gangs import Role
from berth.policy.groups import core_of
from berth.policy.topology import topology_marks
from berth.scheduler.gangs.progress import places_left, plans_members
from berth.scheduler.topology import has_topology, with_cohorts
from berth.scheduler.workloads import Workload, Workloads
from berth.state.topology import hierarchies
from berth.state.world import World

ByRole = dict[str, list[PodState]]


def by_role(states: Iterable[PodState]) -> ByRole:
    roles: ByRole = {}
    for state in states:
        roles.setdefault(role_of(state.pod), []).append(state)
    return roles


def is_larger(member: Pod, placeholder: Pod) -> bool:
    """A task group cannot declare claims, so what those come to is left out."""
    reserved, asked = placeholder.spec.requests, member.spec.requests
    return any(asked[name] > reserved.get(name, 0) for name in asked if not name.endswith(CLASS_QUOTA))


class GangJobs:
    def __init__(self, world: World, workloads: Workloads) -> None:
        self._world = world
        self._workloads = workloads
        self._sets: WeakKeyDictionary[Workload, tuple[object, list[PodSet]]] = WeakKeyDictionary()

    def waiting_members(self, workload: Workload, now_ms: int | None = None) -> ByRole:
        """Those that have room held come first. With a time given, those that back off are left out."""
        states = (
            state for state in self._workloads.live(workload.unplaced) if state.pod.uid in workload.members
        )
        ready = (
            state
            for state in states
            if not (state.partner_uid or state.pod.spec.gates)
            and (now_ms is None or state.retry_ms <= now_ms)
        )
        return by_role(sorted(ready, key=lambda state: not state.held_node))

    def outline(self, workload: Workload) -> Job:
        """The whole gang, with one pod for all that have its spec. It is for counting, not for placing."""
        members, sets = self.waiting_members(workload), []
        for role in workload.spec.roles:
            alike: dict[object, list[Pod]] = {}
            for state in members.get(role.name, [])[: role.minimum]:
                alike.setdefault((state.pod.spec, topology_marks(state.pod)), []).append(state.pod)
            if missing := role.minimum - sum(map(len, alike.values())):
                sets.append(PodSet((role.template,) * missing, role.name))
            for pods in alike.values():
                pod = pods[0] if plans_members(workload) else self._in_place_of(role.template, pods[0])
                within = None if plans_members(workload) else self._world.fit(role.template).suited
                sets.append(PodSet((pod,) * len(pods), role.name, within))
        return self._job(workload, sets, [])

    def whole(self, workload: Workload, now_ms: int) -> Job | None:
        """None while it is not all there, or a command about a placeholder has just failed."""
        # It is asked for whenever room is freed, which must not cost a look at each of its pods.
        cluster = self._world.cluster
        levels = hierarchies(self._world) if has_topology(workload) else None
        nodes = None if workload.group and levels is None else cluster.nodes.layout
        basis = (workload.queue, workload.starts, cluster.census.terms_version, nodes, levels)
        if (known := workload.known_job) and known[0] == basis and known[1] <= now_ms:
            return known[2]
        job = self._whole(workload, now_ms)
        states = map(self._world.pods.by_uid.__getitem__, workload.placeholders | workload.unplaced)
        ready_ms = max((state.retry_ms for state in states), default=0)
        workload.known_job = (basis, ready_ms, job) if ready_ms <= now_ms else None
        return job

    def _whole(self, workload: Workload, now_ms: int) -> Job | None:
        if plans_members(workload):
            return self.of_members(workload, now_ms)
        placeholders = by_role(self._workloads.live(workload.placeholders))
        counts = Counter({role: len(states) for role, states in placeholders.items()})
        if not counts or counts != Counter(places_left(workload)):
            return None
        if any(state.retry_ms > now_ms for states in placeholders.values() for state in states):
            return None
        return self.of_placeholders(workload, placeholders)

    def of_placeholders(self, workload: Workload, placeholders: ByRole) -> Job:
        """A placeholder goes where a member that is waiting could follow it."""
        members, pods = self.waiting_members(workload), {}
        for role, states in placeholders.items():
            pairs = zip_longest(states, members.get(role, [])[: len(states)])
            pods[role] = [
                self._in_place_of(state.pod, member.pod) if member else state.pod for state, member in pairs
            ]
        sets = [
            pod_set._replace(
                within=self._world.fit(like := placeholders[pod_set.role][0].pod).suited, stand_in=like
            )
            for pod_set in self.pod_sets(pods)
        ]
        return self._job(workload, sets, [state for states in placeholders.values() for state in states])

    def of_members(self, workload: Workload, now_ms: int) -> Job:
        """A member that does not exist yet is planned as its role's template."""
        if workload.group is not None:
            return self.of_pods(workload, [state.pod for state in self._workloads.live(workload.planned)])
        members, pods = self.waiting_members(workload, now_ms), {}
        for role in workload.spec.roles:
            real = [state.pod for state in members.get(role.name, [])[: role.minimum]]
            pods[role.name] = [*real, *_absent(workload, role, role.minimum - len(real))]
        return self._job(workload, self.pod_sets(pods), self._workloads.live(workload.unplaced))

    def of_smallest(self, workload: Workload, now_ms: int) -> Job | None:
        """For a group with members to spare: its minimum made up of those that fit most easily."""
        quorum = workload.gang and workload.gang.quorum
        if not quorum or len(workload.unplaced) <= len(workload.planned):
            return None
        waiting = [s.pod for states in self.waiting_members(workload, now_ms).values() for s in states]
        if len(alike := {pod.spec: pod for pod in waiting}) < 2:
            return None
        homeless = {spec for spec, pod in alike.items() if not self._world.fit(pod).feasible().any()}
        names = sorted({name for spec in alike for name in spec.requests}, reverse=True)
        waiting.sort(key=lambda pod: (pod.spec in homeless, [pod.spec.requests.get(n, 0) for n in names]))
        return self._of_core(workload, quorum, waiting)

    def of_oldest(self, workload: Workload, quorum: Quorum, now_ms: int) -> Job | None:
        """A group's minimum, for a reader of the log, where no visit has chosen its members."""
        uids = (s.pod.uid for states in self.waiting_members(workload, now_ms).values() for s in states)
        return self._of_core(workload, quorum, [state.pod for state in self._workloads.states(uids)])

    def _of_core(self, workload: Workload, quorum: Quorum, waiting: list[Pod]) -> Job | None:
        placed = [state.pod for state in self._workloads.live(workload.members) if state.node]
        core = core_of(quorum, [*placed, *waiting])
        pods = [pod for pod in core if pod.uid in workload.unplaced]
        return self.of_pods(workload, pods) if pods and len(core) == quorum.minimum else None

    def of_pods(self, workload: Workload, pods: list[Pod]) -> Job:
        # A gang that waits is asked about again and again, and sorting its pods is most of the cost.
        basis = (pods, self._world.cluster.census.terms_version)
        if (known := self._sets.get(workload)) is None or known[0] != basis:
            roles: dict[str, list[Pod]] = {}
            for pod in pods:
                roles.setdefault(role_of(pod), []).append(pod)
            known = self._sets[workload] = basis, self.pod_sets(roles)
        return self._job(workload, known[1], self._workloads.live(workload.unplaced))

    def pod_sets(self, pods: dict[str, list[Pod]]) -> list[PodSet]:
        peers = {pod.spec: pod for role in pods.values() for pod in role}.values()
        return [one for role in pods for one in pod_sets(pods[role], self._world.fit, role, peers)]

    def of_some(
        self, workload: Workload, pods: dict[str, list[Pod]], held: Sequence[Held] = ()
    ) -> list[PodSet]:
        """Part of the gang, beside the rest."""
        return with_cohorts(self._world, workload, self.pod_sets(pods), [room.uid for room in held])

    def with_latecomers(
        self, workload: Workload, pods: dict[str, list[Pod]], held: Sequence[Held]
    ) -> list[PodSet]:
        """A pod for each held place, so that early members leave the others room in their slice and order."""
        places, padded = Counter(room.role for room in held), dict(pods)
        for role, here in pods.items() if has_topology(workload) else ():
            if here:
                like = Role(role, places[role], replace(here[0], spec=replace(here[0].spec, claims=())))
                padded[role] = [*here, *_absent(workload, like, places[role] - len(here))]
        return self.of_some(workload, padded, held)

    def _in_place_of(self, placeholder: Pod, member: Pod) -> Pod:
        """The member at its placeholder's size, under the rules of both. One that is larger gets no place."""
        if is_larger(member, placeholder):
            return placeholder
        asked, backed = member.spec.requests, self._world.cluster.devices.inventory.backed
        claimed = {name: amount for name, amount in asked.items() if name.endswith(CLASS_QUOTA)}
        # The placeholder's devices of a class stand for those that the member claims.
        requests = {
            name: amount
            for name, amount in placeholder.spec.requests.items()
            if name in asked or backed.get(name, "") + CLASS_QUOTA not in claimed
        }
        spec = _merged(placeholder.spec, member.spec, Map(requests | claimed))
        return replace(member, labels=Map(placeholder.labels | member.labels), spec=spec)

    def _job(self, workload: Workload, sets: list[PodSet], holders: list[PodState]) -> Job:
        record, gang = workload.record, workload.gang
        if record is None or gang is None:
            raise LookupError(f"{workload.key} has no gang")
        roles = {pod.uid: one.role for one in sets for pod in one.pods}
        held = [
            Held(state.pod.uid, roles.get(state.pod.uid) or role_of(state.pod), node)
            for state in holders
            if (node := state.node or state.held_node)
        ]
        held += [Held(uid, room.role, room.node) for uid, room in sorted(workload.reservations.items())]
        originator = self._world.pods.by_uid.get(gang.originator_uid)
        pods = [*(pod_set.pods[0] for pod_set in sets), *([originator.pod] if originator else [])]
        return Job(
            workload.key,
            tuple(with_cohorts(self._world, workload, sets, [room.uid for room in held])),
            gang.priority,
            record.created_ms,
            workload.queue,
            workload.starts,
            all(pod.spec.may_preempt for pod in pods),
            workload.key,
            tuple(held),
        )


def _absent(workload: Workload, role: Role, number: int) -> Iterator[Pod]:
    for index in range(number):
        name = f"{role.name}-{index}"
        yield replace(role.template, uid=f"absent/{workload.key}/{name}", name=name)


@lru_cache(maxsize=1024)
def _merged(placeholder: PodSpec, member: PodSpec, requests: Map[int]) -> PodSpec:
    rules = ("affinity", "anti_affinity", "spread", "preferred_pods", "preferred_nodes")
    both = {rule: tuple(dict.fromkeys(getattr(placeholder, rule) + getattr(member, rule))) for rule in rules}
    return replace(member, requests=requests, unrequested=placeholder.unrequested, **both)
