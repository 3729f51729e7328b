"""Says when the bookings are reviewed, and ends those that have lapsed or whose jobs no longer wait."""

from collections.abc import Callable

from berth.config.settings import Backfill
from berth.model.bookings import Booking
from berth.model.notes import Timer
from berth.planner.jobs import Job
from berth.planner.residents import Occupancy
from berth.scheduler.backfill.book import Book
from berth.scheduler.backfill.review import Review
from berth.scheduler.entries import Entry
from berth.scheduler.queue import SchedulingQueue
from berth.scheduler.workloads import Workloads
from berth.state.decider import Outbox
from berth.state.world import World

# With no room vacated, a review comes at most this often.
REVIEW_EVERY_MS = 1_000
# The key of the timer that says that a round ended before its review did.
REVIEW_OWED = "review of bookings"


class BookingController:
    def __init__(
        self,
        world: World,
        workloads: Workloads,
        occupancy: Occupancy,
        queue: SchedulingQueue,
        book: Book,
        job_of: Callable[[Entry, int], Job | None],
    ) -> None:
        self._world = world
        self._workloads = workloads
        self._occupancy = occupancy
        self._queue = queue
        self._book = book
        self._job_of = job_of
        self._settings = settings = world.config.backfill
        self._idle_ms = int(1000 * settings.max_idle_seconds)
        self._due = self._backfilling = self._looked = False

    @property
    def shortest_first(self) -> bool:
        return self._backfilling or bool(self._book.claims)

    def begin_round(self, now_ms: int, decided_ms: int) -> None:
        world = self._world
        self._book.ends.pass_time(now_ms)
        self._book.forget_review()
        self._backfilling = self._looked = False
        later = now_ms // REVIEW_EVERY_MS != decided_ms // REVIEW_EVERY_MS
        self._due = (
            later or bool(world.bookings.vacated) or world.nodes_changed or REVIEW_OWED in world.timers
        )

    def tidy(self, outbox: Outbox) -> bool:
        """Returns whether a booking has ended."""
        if not self._world.bookings and not self._book.claims:
            return False
        ended = [Booking(booking.job) for booking in self._book.read()]
        for booking in (claim.booking for claim in self._book.claims):
            if not self._settings.enabled:
                ended.append(Booking(booking.job))
            elif booking.start_ms is None and booking.since_ms + self._idle_ms <= outbox.now_ms:
                places = tuple(kept.place for kept in (*booking.kept_nodes, *booking.kept_quota))
                ended.append(Booking(booking.job, outlasted_ms=booking.since_ms, outlasted_in=places))
        for booking in ended:
            outbox.add(booking)
        if ended:
            self._book.read()
            self._due = True
            self._wake()
        return bool(ended)

    def is_due(self, now_ms: int) -> bool:
        """Whether a review is."""
        world, book = self._world, self._book
        if not self._looked:
            self._looked, self._due = True, self._due or self._gang_has_formed(now_ms)
        self._due &= self._settings.enabled and bool(book.claims or book.ends or world.bookings.vacated)
        return self._due

    def review(self, outbox: Outbox) -> Review | None:
        """None if no job has waited long enough."""
        world, book = self._world, self._book
        roster, turn = self._queue.roster, outbox.now_ms // REVIEW_EVERY_MS
        patience_s = min(self._settings.after_seconds, Backfill().after_seconds)
        oldest = roster.oldest(1)
        waited = oldest and oldest[0].seniority()[0] <= outbox.now_ms - int(1000 * patience_s)
        if not (book.claims or waited or any(gang.has_placeholders for gang in self._queue.gangs.values())):
            self._due = False
            return None
        review = Review(outbox, world, self._workloads, self._occupancy, book, self._job_of, roster, turn)
        book.forget_review()
        self._wake()
        return review

    def reviewed(self, review: Review) -> None:
        review.finish()
        self._due, self._backfilling = False, review.backfilling
        self._wake()
        # What a pool's best case may do says nothing of a job with a booking or a place in the order.
        for key in (*self._book.reviewed, *(claim.booking.job for claim in self._book.claims)):
            if entry := self._queue.entry_of(key):
                self._queue.wakeups.single_out(entry, booked=self._book.claim_of(key) is not None)

    def end_round(self, outbox: Outbox) -> None:
        """A full round may have been ended early, and a replay cannot tell how far it had come."""
        if not outbox.limit:
            return
        self._book.ends.catch_up(outbox.now_ms)
        wanted = self._settings.enabled and bool(self._book.ends or any(b.pods for b in self._world.bookings))
        owed = wanted and (self._due or outbox.full)
        if owed != (REVIEW_OWED in self._world.timers):
            outbox.add(Timer(REVIEW_OWED, outbox.now_ms if owed else None))

    def _gang_has_formed(self, now_ms: int) -> bool:
        """Its booking takes the place of its placeholders, so it must come before any pod behind it."""
        new = (
            entry for entry in self._queue.unreported if entry.has_placeholders and ("", "") in entry.reports
        )
        return bool(self._book.ends) and any(self._job_of(entry, now_ms) for entry in new)

    def _wake(self) -> None:
        self._queue.wakeups.wake_reserved()
        # A try that was made under other bookings says nothing now.
        self._world.cluster.note(0)

    def next_deadline(self, after_ms: int) -> int | None:
        bookings = (claim.booking for claim in self._book.claims)
        times = [b.since_ms + self._idle_ms if b.start_ms is None else b.start_ms for b in bookings]
        # Without a known end, a job that has waited long enough gets its booking when room is vacated.
        if self._book.ends and (ripe_ms := self._queue.ripening.earliest()) is not None:
            times.append(ripe_ms)
        return min((time for time in times if time > after_ms), default=None)
