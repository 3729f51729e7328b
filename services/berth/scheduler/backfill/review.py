"""One pass over the jobs that have waited, in the order of turns, which books each one that is blocked."""

from collections.abc import Callable, Hashable, Mapping
from zlib import crc32

from msgspec.structs import replace

from berth.config.settings import Backfill
from berth.model.bookings import Booking
from berth.model.commands import Bind
from berth.planner.jobs import Job
from berth.planner.residents import Occupancy
from berth.planner.steps import OutOfSteps, Steps
from berth.scheduler.backfill.book import Book
from berth.scheduler.backfill.claims import Claim, exceeds, is_large, stay_of
from berth.scheduler.backfill.keeping import Keeper
from berth.scheduler.backfill.outlook import Outlook
from berth.scheduler.backfill.starts import earliest_start
from berth.scheduler.entries import Entry
from berth.scheduler.roster import Roster
from berth.scheduler.workloads import Workloads
from berth.state.decider import Outbox
from berth.state.world import World

# How many pods a job has, and what each requests.
Size = tuple[int, Mapping[str, int]]

_ANY_SIZE: Size = (0, {})

MAX_BOOKINGS = 16
# A review looks at so many blocked jobs from the front of the order. Beyond them it looks at the booked,
# at so many of the oldest, and at the oldest of so many kinds, which take turns.
_FRONT, _OLDEST, _KINDS = 24, 8, 16
# Once a review has spent so many steps, it leaves the other bookings as they are, and grants no more.
REVIEW_STEPS = 100_000
# A large job is searched for about so many times while as many pods end as it has.
_SEARCHES = 16


class Review:
    def __init__(
        self,
        outbox: Outbox,
        world: World,
        workloads: Workloads,
        occupancy: Occupancy,
        book: Book,
        job_of: Callable[[Entry, int], Job | None],
        roster: Roster,
        turn: int,
    ) -> None:
        # Whether a job is being passed, so that those behind it wait to be tried shortest first.
        self.backfilling = False
        self._outbox = outbox
        self._world = world
        self._workloads = workloads
        self._book = book
        self._job_of = job_of
        self._keeper = Keeper(world, occupancy, book.ends)
        self._settings = settings = world.config.backfill
        self._ripe_ms = outbox.now_ms - int(1000 * settings.after_seconds)
        patient_ms = outbox.now_ms - int(1000 * Backfill().after_seconds)
        # Where bookings come later than by default, the jobs that wait for one are passed meanwhile.
        self._passes_young = roster.any_created(self._ripe_ms, patient_ms)
        booked = [claim.entry for claim in book.claims]
        picked = dict.fromkeys([*booked, *roster.oldest(_OLDEST), *roster.elders(_KINDS, turn)])
        # Those that no job has made way for yet, the oldest first.
        self._elders = dict.fromkeys(sorted(filter(self._is_ripe, picked), key=Entry.seniority))
        self._picked = dict(self._elders)
        self._front = 0
        self._granted: list[Claim] = []
        # Whether any of those has other nodes or another time now, or any booking has just ended.
        self._rebooked = any(type(each) is Booking and not each.pods for each in outbox.decisions)
        self.spent = 0
        # For jobs that may use the same nodes and queue, the sizes for which no booking was found.
        self._refused: dict[Hashable, list[Size]] = {}

    @property
    def is_past_front(self) -> bool:
        return self._front >= _FRONT

    def stragglers(self) -> list[Entry]:
        """Those to consider that the pass has not come to."""
        return [entry for entry in self._picked if entry.reports]

    def passed(self, entry: Entry) -> None:
        """For an entry that the pass has come to, and that has not moved."""
        self._front += entry.bookable
        self._picked.pop(entry, None)
        self.consider(entry)

    def consider_straggler(self, entry: Entry) -> None:
        self._book.stragglers.add(entry.job_key)
        self.consider(entry)

    def may_start(self, entry: Entry) -> bool:
        """Whether the entry has its turn in this pass. It is called as the pass comes to it."""
        if self._is_ripe(entry):
            self._book.reviewed.setdefault(entry.job_key, len(self._book.reviewed))
        elif self._passes_young and entry.bookable:
            self.backfilling = True
        if entry.bookable and entry.reports:
            self._book_elders_of(entry)
        return not self.backfilling or not entry.bookable or self._book.claim_of(entry.job_key) is not None

    def consider(self, entry: Entry) -> None:
        if not entry.reports or not self._is_ripe(entry):
            return
        key, now_ms = entry.job_key, self._outbox.now_ms
        standing = self._book.claim_of(key)
        if len(self._granted) == MAX_BOOKINGS or standing in self._granted:
            return
        if self.spent > REVIEW_STEPS:
            if standing is not None and (standing.booking.start_ms or now_ms + 1) > now_ms:
                self._grant(standing.booking, standing)
            return
        if (
            standing is None
            and not self._book.ends
            and self._keeper.has_no_quota_for(entry.queue, self._demand(entry))
        ):
            return
        job = self._job_of(entry, now_ms)
        if job is None or len(job.held) >= job.size:
            return
        self._book.ends.catch_up(now_ms)
        old = standing or Claim(self._world.bookings.get(key) or Booking(key), entry)
        if self._may_stand(job, old):
            if standing is not None:
                self._let_stand(job, standing)
        elif (booking := self._search(job, old)) is not None and booking.pods:
            self._grant(replace(booking, in_vain=False), old)
        elif is_large(job) and key in self._keeper.in_vain and not (standing or old.booking.in_vain):
            self._outbox.add(replace(old.booking, in_vain=True))

    def finish(self) -> None:
        """Ends the bookings that this pass has not confirmed."""
        for claim in [claim for claim in self._book.claims if claim not in self._granted]:
            self._outbox.add(
                replace(
                    claim.booking, pods=(), turn=0, since_ms=0, start_ms=None, kept_nodes=(), kept_quota=()
                )
            )
        self._book.read()

    def _is_ripe(self, entry: Entry) -> bool:
        """A gang with placeholders has room held for it from the start, by them or by its booking."""
        return entry.bookable and (entry.seniority()[0] <= self._ripe_ms or entry.has_placeholders)

    def _book_elders_of(self, entry: Entry) -> None:
        """Even a job that is ahead passes no older one that is larger, or was booked before it came."""
        self._elders.pop(entry, None)
        ticket, elders = entry.seniority(), []
        for elder in self._elders:
            if self.spent > REVIEW_STEPS or elder.seniority() >= ticket:
                break
            self.spent += 2
            if elder.reports and elder.priority >= entry.priority:
                claim = self._book.claim_of(elder.job_key)
                if (claim and claim.booking.since_ms < ticket[0]) or exceeds(
                    self._demand(elder), self._demand(entry)
                ):
                    elders.append(elder)
        for elder in elders:
            del self._elders[elder]
            self.consider(elder)

    def _demand(self, entry: Entry) -> Mapping[str, int]:
        requests = self._world.pods.by_uid[entry.head].pod.spec.requests
        return (
            requests
            if entry.lone
            else {name: amount * len(entry.tickets) for name, amount in requests.items()}
        )

    def _may_stand(self, job: Job, claim: Claim) -> bool:
        """A search costs what the job's size does, so a large job has one only now and then."""
        world, now_ms, booking = self._world, self._outbox.now_ms, claim.booking
        if not is_large(job) or world.nodes_changed or self._rebooked:
            return False
        if not (_is_for(booking, job) if booking.pods else booking.in_vain):
            return False
        if booking.start_ms is not None:
            passed = any(type(each) is Bind and each.node in claim.nodes for each in self._outbox.decisions)
            if passed or not self._book.ends.any_at(booking.start_ms):
                return False
        # Drawn by lot, which needs no memory of the last search.
        lot = crc32(f"{job.key} {now_ms}".encode()) % job.size
        return lot >= _SEARCHES * max(1, len(world.bookings.vacated))

    def _let_stand(self, job: Job, claim: Claim) -> None:
        if claim.booking.start_ms is None and (more := self._keeper.keep_more(job, claim, self._granted)):
            self._outbox.add(more)
            self._book.read()
            claim = self._book.claim_of(job.key) or claim
        self._grant(claim.booking, claim)

    def _search(self, job: Job, old: Claim) -> Booking | None:
        kind = self._kind_of(job)
        size: Size = (job.size, job.pod_sets[0].pods[0].spec.requests)
        fresh = kind is not None and not old.booking.pods and not old.booking.outlasted_ms
        self.spent += 20 * job.size
        if fresh and any(_covers(size, refused) for refused in self._refused.get(kind, ())):
            return None
        steps, booking = Steps(), None
        all_known = len(self._book.ends) == len(self._world.cluster.occupants)
        try:
            with self._world.once_released(), Outlook(job, self._world, self._workloads, steps) as outlook:
                # It is only others' bookings that it waits for.
                if not old.booking.pods and outlook.fits_as_it_is():
                    return None
                outlook.make_way_for(self._granted)
                if outlook.has_nodes:
                    booking = self._find(outlook, old, all_known, steps)
                else:
                    size = _ANY_SIZE
        except OutOfSteps:
            return old.booking if old.booking.pods else None
        finally:
            self.spent += Steps().left - steps.left
        if booking is None and fresh:
            self._refused.setdefault(kind, []).append(size)
        return booking

    def _find(self, outlook: Outlook, old: Claim, all_known: bool, steps: Steps) -> Booking | None:
        ends, now_ms, before = self._book.ends, self._outbox.now_ms, old.booking
        start = earliest_start(outlook, ends, now_ms, old if before.pods else None)
        if start is not None:
            start_ms = start.at_ms if start.at_ms > now_ms else min(now_ms, before.start_ms or now_ms)
            return replace(before, pods=start.pods, start_ms=start_ms, kept_nodes=(), kept_quota=())
        if not self._settings.max_idle_seconds or all_known:
            return None
        outlook.lose_track_of_time()
        return self._keeper.keep(outlook, old, self._granted, steps)

    def _kind_of(self, job: Job) -> Hashable:
        """None unless a larger job of this kind must fail where a smaller one has."""
        if len(job.pod_sets) > 1 or job.held or job.has_cohorts or job.pod_sets[0].within is not None:
            return None
        fit = self._world.fit(job.pod_sets[0].pods[0])
        demand = job.demand()
        larger = tuple([claim.may_be_overtaken_by(demand, job.queue) for claim in self._granted])
        kind = (fit.suited.tobytes(), job.queue, job.starts, larger, any(larger) and stay_of(job))
        return kind if fit.only_needs_room else None

    def _grant(self, booking: Booking, old: Claim) -> None:
        before, last = old.booking, self._granted[-1].booking.turn if self._granted else 0
        # The time for which room may stand idle counts from when it began to.
        same = before.pods and (booking.start_ms is not None or before.start_ms is None)
        # Placeholders have taken all that was kept, so none does.
        taken = booking.start_ms is None and not (booking.kept_nodes or booking.kept_quota)
        same = same and not (taken and booking.pods != before.pods)
        turn = max(before.turn, last + 1)
        booking = replace(booking, turn=turn, since_ms=before.since_ms if same else self._outbox.now_ms)
        if booking != before:
            self._rebooked |= (booking.pods, booking.start_ms) != (before.pods, before.start_ms)
            self._outbox.add(booking)
            self._book.read()
        self._granted.append(self._book.claim_of(booking.job) or old)
        self.backfilling = True


def _is_for(booking: Booking, job: Job) -> bool:
    """Whether the job's pods are still those that were booked."""
    booked = sum(sum(pods.nodes.values()) for pods in booking.pods)
    likes = {pod_set.pods[0].uid for pod_set in job.pod_sets}
    return booked + len(job.held) == job.size and all(pods.like in likes for pods in booking.pods)


def _covers(size: Size, other: Size) -> bool:
    return size[0] >= other[0] and all(size[1].get(name, 0) >= amount for name, amount in other[1].items())
