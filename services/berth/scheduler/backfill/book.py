"""The bookings of the world, joined to the jobs that wait."""

from berth.model.bookings import Booking
from berth.planner.guarantees import apart_from, shown_priority
from berth.planner.jobs import Job
from berth.scheduler.backfill.claims import Claim
from berth.scheduler.backfill.ends import Ends
from berth.scheduler.backfill.holds import Holds
from berth.scheduler.queue import SchedulingQueue
from berth.scheduler.workloads import Workloads
from berth.state.world import World


class Book:
    def __init__(self, world: World, workloads: Workloads, queue: SchedulingQueue, ends: Ends) -> None:
        self.ends = ends
        self.workloads = workloads
        # Those that name nodes, in their order.
        self.claims: list[Claim] = []
        self.holds = Holds(world, workloads, ends, self.claims)
        # The jobs that this round's review has come to, by their place in the order of turns.
        self.reviewed: dict[str, int] = {}
        # Those that it has considered without coming to them, and so to all that are ahead of them.
        self.stragglers: set[str] = set()
        self._world = world
        self._queue = queue

    def read(self) -> list[Booking]:
        """Brings the claims up to date. Returns the bookings of jobs that no longer wait."""
        known = {claim.booking.job: claim for claim in self.claims}
        claims, stale = [], []
        for booking in self._world.bookings:
            if (entry := self._queue.entry_of(booking.job)) is None:
                stale.append(booking)
            elif booking.pods:
                old = known.get(booking.job)
                claims.append(old.renewed(booking, entry) if old else Claim(booking, entry))
        self.claims[:] = sorted(claims, key=lambda claim: claim.booking.turn)
        return stale

    def forget_review(self) -> None:
        self.reviewed, self.stragglers = {}, set()

    def claim_of(self, key: str) -> Claim | None:
        return next((claim for claim in self.claims if claim.booking.job == key), None)

    def outranks(self, job: Job, claim: Claim) -> bool:
        """By priority, or because it is ahead in the order and was waiting when the claim was granted."""
        theirs = claim.entry.queue
        if shown_priority(job.priority, apart_from(job.queue, theirs)) > shown_priority(
            claim.entry.priority, apart_from(theirs, job.queue)
        ):
            return True
        elder = job.priority == claim.entry.priority and job.created_ms < claim.entry.seniority()[0]
        if elder and job.queue is theirs and claim.booking.job in self.stragglers:
            return True
        place = self.reviewed.get(job.key)
        ahead = place is not None and place < self.reviewed.get(claim.booking.job, place + 1)
        return ahead and job.created_ms <= claim.booking.since_ms
