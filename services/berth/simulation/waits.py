"""How long a run's jobs waited, in the measures that batch schedulers are compared by."""

from collections.abc import Iterator
from statistics import fmean, median
from typing import NamedTuple

from berth.model.quantities import PODS, in_usual_order
from berth.policy.applications import role_of, workload_key
from berth.simulation.ledger import Ledger

# Without a bound, the slowdown of jobs that run for an instant would drown all the others.
_SHORTEST_RUN_MS = 10_000


class FinishedJob(NamedTuple):
    created_ms: int
    started_ms: int
    ended_ms: int

    @property
    def wait_ms(self) -> int:
        return self.started_ms - self.created_ms

    @property
    def bounded_slowdown(self) -> float:
        run_ms = self.ended_ms - self.started_ms
        return max(1.0, (self.wait_ms + run_ms) / max(run_ms, _SHORTEST_RUN_MS))


def finished_jobs(ledger: Ledger) -> list[FinishedJob]:
    """A job is a gang or a lone pod. It counts once every pod of it that Berth bound has finished."""
    members: dict[str, list[str]] = {}
    for uid, binds in ledger.binds.items():
        if not binds[0].placeholder and (pod := ledger.pods[uid]).node:
            members.setdefault(workload_key(pod) if role_of(pod) else uid, []).append(uid)
    return [
        FinishedJob(
            min(ledger.pods[uid].created_ms for uid in uids),
            min(ledger.binds[uid][-1].at_ms for uid in uids),
            max(ledger.finished_ms[uid] for uid in uids),
        )
        for uids in members.values()
        if all(uid in ledger.finished_ms for uid in uids)
    ]


def job_figures(jobs: list[FinishedJob], ledger: Ledger) -> Iterator[str]:
    waits = [job.wait_ms / 1000 for job in jobs]
    yield f"  Wait: mean {fmean(waits):,.0f} s, median {median(waits):,.0f} s, longest {max(waits):,.0f} s"
    yield f"  Mean bounded slowdown: {fmean(job.bounded_slowdown for job in jobs):,.1f}"
    used, offered = ledger.requested_ms, ledger.allocatable_ms
    resources = [name for name in in_usual_order(offered) if name != PODS and used[name] and offered[name]]
    if resources:
        yield f"  Mean use: {', '.join(f'{name} {used[name] / offered[name]:.1%}' for name in resources)}"
