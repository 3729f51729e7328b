"""A large gang binds its placeholders in batches, since each turn costs a look at all of them.

Its booking keeps the room that comes free between two batches.
"""

from berth.planner import counting
from berth.planner.jobs import Job
from berth.planner.planner import Planner
from berth.scheduler.backfill.claims import is_large
from berth.scheduler.workloads import Workload
from berth.state.world import World

# A batch is at least this part of the placeholders that have no node.
_PARTS = 4


def waits_until(workload: Workload, job: Job, start_ms: int | None) -> bool:
    """A Soft gang would rather go one by one than wait beyond its timeout."""
    spec = workload.spec
    return start_ms is not None and (spec.hard or start_ms <= job.created_ms + spec.timeout_ms)


def awaits_batch(world: World, planner: Planner, workload: Workload, job: Job, now_ms: int) -> bool:
    """True only if it cannot start, with victims or without, and has room for few more placeholders."""
    booking = world.bookings.get(job.key)
    if not (is_large(job) and workload.placeholders and booking and booking.pods) or world.nodes_changed:
        return False
    binds_none = waits_until(workload, job, booking.start_ms)
    # Its timeout starts with its first placeholder, so that one goes at once.
    if not (job.held or binds_none) or world.config.defragment is not None:
        return False
    most = max(job.pod_sets, key=lambda one: len(one.pods))
    others = [room.uid for room in job.held if room.role != most.role] if len(job.pod_sets) > 1 else []
    lacking = len(most.pods) - len(job.held) + len(others)
    with world.cluster.overlay():
        for uid in others:
            world.cluster.remove(uid)
        fit = world.fit(most.pods[0])
        places = counting.places(fit, most.among(fit.suited), world.cluster.nodes.free, job.size)
        few = int(places.sum()) * (1 if binds_none else _PARTS) < lacking
        return few and not planner.could_clear(job, fit, lacking, now_ms)
