"""Whether a waiting job could ever start, as the nodes, the node groups and its queue stand."""

from collections.abc import Hashable

from berth.model.pods import Pod
from berth.model.state import PodState
from berth.planner.ceiling import could_ever_run
from berth.planner.quota import demand_of
from berth.scheduler.decider import Scheduler
from berth.scheduler.gangs.jobs import GangJobs
from berth.scheduler.pods import lone_job
from berth.scheduler.workloads import Workload


class Prospects:
    """Good for one state of the scheduler."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._world = scheduler.world
        self._gangs = GangJobs(scheduler.world, scheduler.workloads)
        self._fits: dict[Hashable, bool] = {}

    def could_start(self, workload: Workload, first: PodState, *, as_gang: bool) -> bool:
        if first.held_node:
            return True
        if workload.queue is not None and workload.queue.never_admits(demand_of([first])):
            return False
        # The members of a Soft gang go one by one after its timeout.
        whole = as_gang and workload.spec.roles and (workload.spec.hard or workload.group)
        job = self._gangs.outline(workload) if whole else lone_job(self._world, workload, first)
        if not job.pod_sets:
            return True
        if job.has_cohorts or any(each.within is not None for each in job.pod_sets):
            return could_ever_run(job, self._world)
        key = (job.daemon, job.priority, *((_likeness(it.pods[0]), len(it.pods)) for it in job.pod_sets))
        if key not in self._fits:
            self._fits[key] = could_ever_run(job, self._world)
        return self._fits[key]


def _likeness(pod: Pod) -> Hashable:
    """Labels say whether a job's pods meet their own terms. Without terms they would only split like jobs."""
    spec = pod.spec
    return spec, pod.namespace, pod.labels if spec.affinity or spec.anti_affinity else None
