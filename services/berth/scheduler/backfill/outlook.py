"""How the room for one waiting job grows as pods leave. It counts first, and only then asks the planner."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain

import numpy as np

from berth.model.base import Map
from berth.model.bookings import BookedPods
from berth.placement.columns import Numbers
from berth.planner.jobs import Held, Job
from berth.planner.quota import Amounts, Queue, add_to, with_pod_slot
from berth.planner.steps import Steps
from berth.planner.topology.placing import place
from berth.scheduler.backfill.claims import Claim, occupy, stay_of
from berth.scheduler.workloads import Workload, Workloads
from berth.state.world import World

_STEPS_A_POD = 4
_STEPS_A_TRY = 200
# Every review asks again, so an arrangement is searched for less hard than when the job could start.
_SEARCH_STEPS, _SEARCH_STEPS_A_POD = 10_000, 400


class Outlook(ExitStack):
    """A context, which changes the cluster while it is open. Its methods raise OutOfSteps."""

    def __init__(self, job: Job, world: World, workloads: Workloads, steps: Steps) -> None:
        super().__init__()
        self.job = job
        self.fits = [world.fit(pod_set.pods[0]) for pod_set in job.pod_sets]
        self.plain = not job.has_cohorts and all(fit.only_needs_room for fit in self.fits)
        # Whether the counts are all there is to know.
        self._counted = self.plain and len(self.fits) == 1
        self._world = world
        self._workloads = workloads
        self._nodes = nodes = world.cluster.nodes
        self._steps = steps
        self._sets = job.pod_sets
        self._wanted = [len(pod_set.pods) for pod_set in job.pod_sets]
        self._among = [
            pod_set.among(fit.suited) for fit, pod_set in zip(self.fits, job.pod_sets, strict=True)
        ]
        steps.spend(len(self.fits) * (100 + nodes.count // 100))
        self._places_now = [self._count(index) for index in range(len(self.fits))]
        self._places = [int(places.sum()) for places in self._places_now]
        # What is free on the nodes that have changed, in the order of their last change.
        self._room: dict[str, Amounts] = {}
        self._demand = job.demand()
        self._relief: dict[Queue, Amounts] = {
            queue: {} for queue in (job.queue.capped() if job.queue else ())
        }
        self._applications: Counter[Queue] = Counter()
        self._departed: Counter[Workload] = Counter()
        self._gone: set[str] = set()
        # What the cluster has yet to be told.
        self._leaving: list[str] = []
        self._coming: dict[str, Amounts] = {}
        self._overlaid = False
        # What others' bookings will come to mean for a later start, the latest first.
        self._later: list[tuple[int, Callable[[Claim], None], Claim]] = []
        for room in job.held:
            self.leave(room.uid)

    @property
    def has_room(self) -> bool:
        """False only if the job's pods cannot be placed."""
        return all(map(int.__ge__, self._places, self._wanted))

    @property
    def has_nodes(self) -> bool:
        return all(among.any() for among in self._among)

    @property
    def has_quota(self) -> bool:
        queue = self.job.queue
        if queue is None or not self._relief:
            return True
        crowded = self.job.starts and queue.over_max_applications(self._applications)
        return not crowded and not queue.over_max(self._demand, self._relief)

    def fits_as_it_is(self) -> bool:
        return self.has_room and self.has_quota and (self._counted or self.place() is not None)

    def suits(self, node: str) -> bool:
        host = self._nodes.hosts.get(node)
        return host is not None and any(among[host.row] for among in self._among)

    def takes(self, node: str, amounts: Mapping[str, int]) -> bool:
        room = self._room.get(node) or self._nodes.hosts[node].free
        return all(amount <= room.get(resource, 0) for resource, amount in amounts.items() if amount)

    def still_suits(self, pods: BookedPods) -> bool:
        hosts = [self._nodes.hosts.get(node) for node in pods.nodes]
        return any(
            pod_set.pods[0].uid == pods.like and all(host and among[host.row] for host in hosts)
            for pod_set, among in zip(self._sets, self._among, strict=True)
        )

    def leave(self, uid: str) -> None:
        if uid in self._gone:
            return
        self._gone.add(uid)
        self._steps.spend(_STEPS_A_POD)
        occupant = self._world.cluster.occupants[uid]
        amounts = with_pod_slot(occupant.requests)
        self._leaving.append(uid)
        self._change(occupant.node, with_pod_slot(self._world.cluster.devices.freed_by(occupant)), 1)
        if self._relief and (workload := self._charged(uid)) and workload.queue:
            self._departed[workload] += 1
            self._relieve(workload.queue, amounts, 1, self._departed[workload] == len(workload.charges))

    def make_way_for(self, claims: Iterable[Claim]) -> None:
        """Their jobs count as running from now on, and for ever. One of its own queue keeps its nodes whole.

        What such a job leaves over is worth more to short jobs than to the next in the same line. Only a
        larger job, which short ones would starve, may have it until that job starts.
        """
        for claim in claims:
            self._steps.spend(_STEPS_A_POD * len(claim.nodes))
            if not claim.may_be_overtaken_by(self._demand, self.job.queue):
                self._subtract(claim)
                self._shut_out(claim)
                continue
            stay_ms, start_ms = stay_of(self.job), claim.booking.start_ms
            if start_ms is None or stay_ms is None:
                self._subtract(claim)
            else:
                self._later.append((start_ms - stay_ms + 1, self._subtract, claim))
            if start_ms is not None:
                self._later.append((start_ms, self._shut_out, claim))
        self._later.sort(key=lambda step: -step[0])

    def reach(self, time_ms: int) -> None:
        """From now on, the job is taken to start no sooner."""
        while self._later and self._later[-1][0] <= time_ms:
            _, step, claim = self._later.pop()
            step(claim)

    def lose_track_of_time(self) -> None:
        for _, step, claim in self._later:
            if step == self._subtract:
                step(claim)
        self._later = []

    def _subtract(self, claim: Claim) -> None:
        if not self.plain and not claim.only_needs_room(self._world):
            self._close(claim.nodes)
        for node, amounts in claim.nodes.items():
            if self.suits(node):
                self._change(node, amounts, -1)
                add_to(self._coming.setdefault(node, {}), amounts)
        if claim.entry.queue is not None:
            self._relieve(claim.entry.queue, claim.demand, -1, claim.entry.workload.starts)

    def _shut_out(self, claim: Claim) -> None:
        if claim.entry.queue is self.job.queue:
            self._close(claim.nodes)

    def latest_changed(self) -> list[str]:
        return list(reversed(self._room))

    def place(self, preferred: Iterable[str] = ()) -> tuple[BookedPods, ...] | None:
        """On the preferred nodes as far as they go. The counts must be met."""
        if self._counted:
            slots = self._slots(chain(preferred, self._room, self._unchanged()))
            return self._as_booked([[room.node for room in slots]])
        cluster = self._world.cluster
        self._steps.spend(_STEPS_A_TRY + 20 * (len(self._leaving) + len(self._coming)))
        if not self._overlaid and (self._leaving or self._coming):
            self.enter_context(cluster.overlay())
            self._overlaid = True
        while self._leaving:
            cluster.remove(self._leaving.pop())
        while self._coming:
            occupy(cluster, *self._coming.popitem())
        search = self._steps.part(_SEARCH_STEPS + _SEARCH_STEPS_A_POD * self.job.size)
        placed = place(self._world.fit, self._sets, self._slots(preferred), search)
        if placed is None:
            return None
        self._steps.left -= 30 * len(placed)
        nodes = {pod.uid: assignment.node for pod, assignment in placed}
        return self._as_booked([[nodes[pod.uid] for pod in pod_set.pods] for pod_set in self._sets])

    def _unchanged(self) -> Iterator[str]:
        """The nodes that have room now, those with the most first."""
        places = self._places_now[0]
        rows = np.flatnonzero(places)
        for row in rows[np.lexsort((self._nodes.ranks()[rows], -places[rows]))].tolist():
            yield self._nodes.at(row).name

    def _slots(self, preferred: Iterable[str]) -> list[Held]:
        """Places on the nodes where the job has room already, and then on these."""
        lacking = Counter[str]()
        for pod_set in self._sets:
            lacking[pod_set.role] += len(pod_set.pods)
        slots: list[Held] = []
        own = Counter((room.role, room.node) for room in self.job.held)
        taken = Counter[tuple[str, str]]()

        def take(node: str, only_own: bool) -> None:
            for index, pod_set in enumerate(self._sets if node in self._nodes.hosts else ()):
                role, places = pod_set.role, self._places_on(node, index)
                places = min(places, own[role, node]) if only_own else places
                if (count := min(places - taken[role, node], lacking[role])) > 0:
                    slots.extend([Held("", role, node)] * count)
                    taken[role, node] += count
                    lacking[role] -= count

        for node in sorted({node for _, node in own}):
            take(node, only_own=True)
        for node in preferred:
            if not any(lacking.values()):
                break
            take(node, only_own=False)
        return slots

    def _as_booked(self, nodes_of_sets: Sequence[Sequence[str]]) -> tuple[BookedPods, ...]:
        own = Counter((room.role, room.node) for room in self.job.held)
        booked = []
        for pod_set, fit, nodes in zip(self._sets, self.fits, nodes_of_sets, strict=True):
            counts = Counter[str]()
            for node in nodes:
                own[pod_set.role, node] -= 1
                if own[pod_set.role, node] < 0:
                    counts[node] += 1
            if counts:
                like = pod_set.pods[0]
                booked.append(BookedPods(like.uid, like.spec.requests, Map(fit.needs), Map(counts)))
        return tuple(booked)

    def _count(self, index: int) -> Numbers:
        """As `_places_on`, for every node: by amounts alone, which a departure is known to change."""
        fit = self.fits[index]
        places: Numbers = self._among[index] * (1 if fit.pod.spec.host_ports else self._wanted[index])
        for resource, amount in fit.needs:
            places = np.minimum(places, self._nodes.free(resource) // amount)
        return np.maximum(places, 0)

    def _close(self, nodes: Iterable[str]) -> None:
        names = [node for node in nodes if self.suits(node)]
        for index in range(len(self._sets)):
            self._places[index] -= sum(self._places_on(node, index) for node in names)
        others = ~self._nodes.mask(names)
        self._among = [among & others for among in self._among]
        self._sets = tuple(one._replace(within=to) for one, to in zip(self._sets, self._among, strict=True))

    def _change(self, node: str, amounts: Mapping[str, int], sign: int) -> None:
        places = self._places
        for index in range(len(places)):
            places[index] -= self._places_on(node, index)
        room = self._room.pop(node) if node in self._room else dict(self._nodes.hosts[node].free)
        self._room[node] = room
        add_to(room, amounts, sign)
        for index in range(len(places)):
            places[index] += self._places_on(node, index)

    def _places_on(self, node: str, index: int) -> int:
        host, fit = self._nodes.hosts[node], self.fits[index]
        if not self._among[index][host.row]:
            return 0
        room, places = (
            self._room.get(node) or host.free,
            1 if fit.pod.spec.host_ports else self._wanted[index],
        )
        for resource, amount in fit.needs:
            if (takes := room.get(resource, 0) // amount) < places:
                places = takes
        return places if places > 0 else 0

    def _charged(self, uid: str) -> Workload | None:
        reservation = self._world.reservations.get(uid)
        return (
            self._workloads.by_key[reservation.workload] if reservation else self._workloads.of_pod.get(uid)
        )

    def _relieve(self, leaf: Queue, amounts: Mapping[str, int], sign: int, application: bool) -> None:
        for queue in leaf.lineage:
            if queue in self._relief:
                add_to(self._relief[queue], amounts, sign)
                self._applications[queue] -= sign * application
