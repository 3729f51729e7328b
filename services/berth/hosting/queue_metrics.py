"""The leading scheduler's metrics by queue, and of its GPUs."""

from collections.abc import Iterable, Iterator
from functools import cache

from prometheus_client.core import GaugeMetricFamily

from berth.explain.accelerators import accelerator_uses
from berth.explain.queues import queue_uses, waiting_jobs
from berth.hosting.metrics import Metrics
from berth.model.commands import PREEMPTION, Bind, Evict
from berth.model.quantities import CPU
from berth.model.records import Decision
from berth.policy.applications import reserves_room
from berth.scheduler.decider import Scheduler

_WAIT_BUCKETS = (1, 5, 15, 60, 300, 900, 1800, 3600, 2 * 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400)
_AMOUNTS = {
    "used": "What a queue's pods have, with the room that is held for them.",
    "guaranteed": "A queue's guarantee.",
    "max": "A queue's maximum.",
    "pending": "What a queue's waiting pods ask for.",
}


class QueueMetrics:
    def __init__(self, metrics: Metrics) -> None:
        self._waits = metrics.histogram(
            "queue_wait_seconds", "From a pod's creation to its bind.", ["queue"], _WAIT_BUCKETS
        )
        self._preemptions = metrics.counter(
            "queue_preemptions_total", "Pods of a queue that were preempted.", ["queue", "by_queue"]
        )

    def count(self, scheduler: Scheduler, decisions: Iterable[Decision]) -> None:
        pods, waits = scheduler.world.pods.by_uid, cache(self._waits.labels)
        for decision in decisions:
            if not isinstance(decision, Bind | Evict) or (state := pods.get(decision.uid)) is None:
                continue
            if reserves_room(state.pod):
                continue
            queue = _queue_of(scheduler, decision.uid)
            if isinstance(decision, Bind):
                created_ms = state.pod.created_ms or decision.at_ms
                waits(queue).observe(max(0, decision.at_ms - created_ms) / 1000)
            elif decision.reason == PREEMPTION:
                self._preemptions.labels(queue, _queue_of(scheduler, decision.preemptor_uid)).inc()

    def of_state(self, scheduler: Scheduler) -> Iterator[GaugeMetricFamily]:
        uses = queue_uses(scheduler)
        for field, doc in _AMOUNTS.items():
            family = _gauge(
                f"queue_{field}", f"{doc} CPU is in cores, and memory in bytes.", "queue", "resource"
            )
            for use in uses:
                # A resource with a limit has a series even while none is used, so that ratios exist.
                zeros = dict.fromkeys((*use.guaranteed, *use.max), 0) if field in ("used", "pending") else {}
                for resource, amount in (zeros | getattr(use, field)).items():
                    family.add_metric((use.queue, resource), amount / 1000 if resource == CPU else amount)
            yield family
        jobs = _gauge("queue_pending_jobs", "Gangs and lone pods that wait in a queue or below it.", "queue")
        oldest = _gauge(
            "queue_oldest_pending_timestamp_seconds", "When the oldest of them was made.", "queue"
        )
        waiting = waiting_jobs(scheduler)
        for queue in dict.fromkeys([use.queue for use in uses] or [""]) | waiting:
            count, since_ms = waiting.get(queue, (0, 0))
            jobs.add_metric((queue,), count)
            if since_ms:
                oldest.add_metric((queue,), since_ms / 1000)
        yield from (jobs, oldest)
        yield from _accelerators(scheduler)


def _accelerators(scheduler: Scheduler) -> Iterator[GaugeMetricFamily]:
    total = _gauge("gpus", "GPUs and other accelerators that the nodes offer.", "resource")
    idle = _gauge("gpus_idle", "Those that no pod has.", "resource")
    stranded = _gauge("gpus_stranded", "Idle ones that no pod could use as they stand.", "resource", "cause")
    for resource, use in accelerator_uses(scheduler.world).items():
        total.add_metric((resource,), use.total)
        idle.add_metric((resource,), use.idle)
        for cause, count in use.stranded.items():
            stranded.add_metric((resource, cause), count)
    yield from (total, idle, stranded)


def _gauge(name: str, doc: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"berth_{name}", doc, labels=labels)


def _queue_of(scheduler: Scheduler, uid: str) -> str:
    workload = scheduler.workloads.of_pod.get(uid)
    return workload.record.queue if workload and workload.record else ""
