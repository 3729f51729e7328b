"""Whom one job may take as victims, and on which resources their queues' guarantees are judged."""

from functools import cached_property
from itertools import islice

from berth.model.pods import CRITICAL_PRIORITY
from berth.placement.columns import Mask
from berth.placement.fit import Fit
from berth.planner.guarantees import apart_from, borrowers, may_reach, owed, shown_priority
from berth.planner.jobs import Job
from berth.planner.quota import Amounts, Ledger, Limit, Queue, Relief, add_to, with_pod_slot
from berth.planner.residents import Kind, Occupancy, Resident
from berth.state.world import World

_FEW_QUEUES = 8


class Eligibility:
    """Make it before any victim is taken off the cluster: it keeps the room that was free then."""

    def __init__(
        self,
        job: Job,
        fits: list[Fit],
        world: World,
        ledger: Ledger,
        occupancy: Occupancy,
        own_use: Relief,
        reclaiming: bool,
        now_ms: int,
    ) -> None:
        self.job = job
        self.demand = job.demand()
        self.own_use = own_use
        self.reclaiming = reclaiming
        self.guaranteed = bool(ledger.guarantees)
        self.ranked = bool(ledger.rankings)
        self.passed = list(job.queue.passed_limits(self.demand, own_use)) if job.queue else []
        self._fits = fits
        self._world = world
        self._ledger = ledger
        self._unshielded: dict[str, Mask] = {}
        self._daemon = job.daemon
        self._nodes = world.cluster.nodes
        self._occupancy = occupancy
        self.now_ms = now_ms
        self._free = {name: self._nodes.free(name).copy() for name in self.demand} if self.guaranteed else {}
        self._residents: dict[str, Resident | None] = {}
        self._judged: dict[str, list[Limit]] = {}

    @cached_property
    def awaited(self) -> Relief:
        """What pods that are leaving will free in its full queues, if it could have taken them."""
        job, freed = self.job, dict[Queue, Amounts]()
        for queue in dict.fromkeys(queue for queue, _ in self.passed) if job.may_evict else ():
            for leavers in self._occupancy.holders(queue, self.now_ms).leavers.values():
                if may_reach(job.queue, leavers.example.queue) and (
                    self.reclaiming or self.outranks(leavers.example)
                ):
                    add_to(freed.setdefault(queue, {}), leavers.amounts)
        return freed

    def few_borrowers(self) -> list[Queue] | None:
        """The queues from which it may reclaim, unless they are many."""
        queue = self.job.queue
        found = list(islice(borrowers(queue, self._more, self._ledger), _FEW_QUEUES + 1)) if queue else []
        return found if len(found) <= _FEW_QUEUES else None

    def resident(self, uid: str) -> Resident | None:
        if uid not in self._residents:
            self._nodes.effort += 25
            self._residents[uid] = self._occupancy.resident(uid, self.now_ms)
        return self._residents[uid]

    def candidate(self, uid: str) -> Resident | None:
        """The resident, if the job may take it."""
        resident = self.resident(uid)
        if resident is None or not self.within_reach(resident):
            return None
        return resident if self.outranks(resident) or self._reclaims(resident) else None

    def within_reach(self, resident: Resident) -> bool:
        job = self.job
        if job.gang and resident.workload == job.gang:
            return False
        if resident.kind in (Kind.NOMINEE, Kind.RESERVATION):
            return True
        unfenced = job.queue is resident.queue is None or may_reach(job.queue, resident.queue)
        return job.may_evict and unfenced

    def outranks(self, resident: Resident) -> bool:
        """A daemon pod can run nowhere else, so pods that can make way for it at equal priority too."""
        return self.relative_priority(resident) < (self._daemon and not resident.pod.daemon)

    def relative_priority(self, resident: Resident) -> int:
        """Its priority less the job's, as both count in the lowest queue that they share."""
        job, priority = self.job, resident.pod.spec.priority
        if not self.ranked:
            return priority - job.priority
        theirs, own = apart_from(resident.queue, job.queue), apart_from(job.queue, resident.queue)
        return shown_priority(priority, theirs) - shown_priority(job.priority, own)

    def judged(self, resident: Resident) -> list[Limit]:
        """The guarantees that its queues must still have without it."""
        if not self.guaranteed or resident.kind is Kind.LEAVING:
            return []
        uid = resident.pod.uid
        if uid not in self._judged:
            queues, short = apart_from(resident.queue, self.job.queue), self._short(resident)
            self._judged[uid] = [limit for queue in queues for limit in _judged_in(queue, resident, short)]
        return self._judged[uid]

    def unshielded(self, fit: Fit) -> Mask:
        """Without the nodes that lack a resource which only pods under their guarantee could free."""
        open_ = self._nodes.present.copy()
        if not self.guaranteed or self._world.config.preemption.foreign_pods or fit.uses_devices:
            return open_
        for resource, amount in fit.needs:
            if (lacking := self._free[resource] < amount)[fit.suited].any():
                if resource not in self._unshielded:
                    self._unshielded[resource] = self._able_to_free(resource)
                open_ &= ~lacking | self._unshielded[resource]
        return open_

    def _able_to_free(self, resource: str) -> Mask:
        job, queues, occupants = self.job, self._ledger.queues.values(), self._world.cluster.occupants
        parents, uids = (
            {queue.ancestry[1] for queue in queues if queue.ancestry[1:]},
            [*self._world.pods.leaving],
        )
        for leaf in (queue for queue in queues if queue not in parents and queue.occupants):
            above = apart_from(leaf, job.queue)
            if any(
                resource in q.spec.guaranteed and q.staying(resource) <= q.spec.guaranteed[resource]
                for q in above
            ):
                continue
            if (
                self.ranked
                or (self.reclaiming and above)
                or leaf.priorities.lowest(job.priority + 1) < job.priority + self._daemon
            ):
                uids += leaf.occupants
        self._nodes.effort += 5 * len(queues) + len(uids)
        # A draft may have taken some off their nodes, and the answer outlasts it.
        taken = {uid: r.occupant for uid, r in self._residents.items() if r and uid not in occupants}
        found = (occupants.get(uid) or taken.get(uid) for uid in uids)
        return self._nodes.mask(occupant.node for occupant in found if occupant)

    def _reclaims(self, resident: Resident) -> bool:
        """Reclaimers would take a hold from each other for ever, and a daemon would come straight back."""
        pod = resident.pod
        if not (self.reclaiming and resident.kind.is_bound and resident.queue):
            return False
        if pod.daemon or pod.spec.priority >= CRITICAL_PRIORITY:
            return False
        within = owed(apart_from(self.job.queue, resident.queue), self._more)
        verdicts = [within[resource] for resource in self._short(resident) or within if resource in within]
        return bool(verdicts) and all(verdicts)

    @cached_property
    def _more(self) -> Amounts:
        """What the job asks for beyond the room that it is charged for already."""
        own = self.own_use.get(self.job.queue, {}) if self.job.queue else {}
        return {resource: amount - own.get(resource, 0) for resource, amount in self.demand.items()}

    def _short(self, resident: Resident) -> set[str]:
        """The resources that it takes and that the job lacks: in a queue, or for one more pod on its node."""
        lineage = resident.queue.lineage if resident.queue else ()
        short = {resource for queue, resource in self.passed if queue in lineage}
        row = self._nodes.hosts[resident.occupant.node].row
        for fit, pod_set in zip(self._fits, self.job.pod_sets, strict=True):
            if fit.suited[row]:
                times = {name: max(0, self._free[name].item(row)) // amount for name, amount in fit.needs}
                if (fewest := min(times.values())) < len(pod_set.pods):
                    short.update(name for name, count in times.items() if count == fewest)
        taken = with_pod_slot(resident.occupant.requests)
        return {resource for resource in short if taken.get(resource)}


def _judged_in(queue: Queue, resident: Resident, short: set[str]) -> list[Limit]:
    taken, guaranteed = with_pod_slot(resident.occupant.requests), queue.spec.guaranteed
    if short:
        return [(queue, resource) for resource in guaranteed if resource in short]
    # It is in the way of another rule. Any one resource that its queue has borrowed makes it a borrower.
    used = [resource for resource in guaranteed if taken.get(resource)]
    borrowed = [name for name in used if queue.staying(name) - taken[name] >= guaranteed[name]]
    return [(queue, resource) for resource in borrowed[:1] or used]
