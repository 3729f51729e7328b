"""When the pods that take room will have left it, where that is known. It follows from the state."""

from collections.abc import Iterable, Iterator

from sortedcontainers import SortedList

from berth.model.keys import MAX_EXEC_TIME
from berth.model.state import PodState
from berth.placement import changes
from berth.placement.hosts import Occupant
from berth.planner.quota import Ledger, default_limit_ms
from berth.policy.run_times import extended_ms, stay_ms
from berth.scheduler.workloads import Keys, Workloads
from berth.state.world import World


class Ends:
    def __init__(self, world: World, workloads: Workloads, ledger: Ledger) -> None:
        self._world = world
        self._workloads = workloads
        self._ledger = ledger
        self._patience_ms = int(1000 * world.config.backfill.max_idle_seconds)
        self._at_ms: dict[str, int] = {}
        self._order: SortedList[tuple[int, str]] = SortedList()
        self._changed: Keys = {}
        # Room is held for these, so their time has not begun, and their ends move with the clock.
        self._unstarted: Keys = {}
        self._limits_version = -1
        workloads.on_requeued = self._requeued

    def __len__(self) -> int:
        return len(self._at_ms)

    def __contains__(self, uid: str) -> bool:
        return uid in self._at_ms

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Times and UIDs, the earliest first."""
        return iter(self._order)

    def by(self, uid: str, time_ms: int) -> bool:
        return self._at_ms.get(uid, time_ms + 1) <= time_ms

    def any_at(self, time_ms: int) -> bool:
        return next(self._order.irange((time_ms, ""), (time_ms + 1, "")), None) is not None

    def pod_changed(self, before: Occupant | None, after: Occupant | None) -> None:
        if after is not None:
            pod = after.pod
            # Most pods have no limit, and are spared the look.
            if pod.annotations or MAX_EXEC_TIME in pod.labels or self._ledger.tree or pod.uid in self._at_ms:
                self._changed[pod.uid] = None
        elif before is not None:
            uid = before.pod.uid
            self._changed.pop(uid, None)
            self._unstarted.pop(uid, None)
            self._set(uid, None)

    def _requeued(self, uids: Iterable[str]) -> None:
        self._changed.update(dict.fromkeys(filter(self._world.pods.by_uid.__contains__, uids)))

    def pass_time(self, now_ms: int) -> None:
        self._changed.update(self._unstarted)
        overdue = [uid for _, uid in self._order.irange(maximum=(now_ms + 1, ""))] if self._at_ms else []
        self._changed.update(dict.fromkeys(overdue))
        if self._limits_version != self._ledger.limits_version:
            self._limits_version = self._ledger.limits_version
            if any(queue.spec.run_time_ms for queue in self._ledger.queues.values()):
                self._changed.update(dict.fromkeys(self._world.cluster.occupants))
        self.catch_up(now_ms)
        if any(uid not in self._at_ms for uid in overdue):
            self._world.cluster.note(changes.VICTIMS)

    def catch_up(self, now_ms: int) -> None:
        pods, changed, self._changed = self._world.pods.by_uid, self._changed, {}
        for uid in changed:
            if (state := pods.get(uid)) is not None:
                self._set(uid, self._end_of(state, now_ms))

    def _end_of(self, state: PodState, now_ms: int) -> int | None:
        pod, workload = state.pod, self._workloads.of_pod.get(state.pod.uid)
        stay = stay_ms(pod, default_limit_ms(workload.queue if workload else None))
        if stay is None:
            self._unstarted.pop(pod.uid, None)
            return None
        if not state.node:
            self._unstarted[pod.uid] = None
            return now_ms + stay
        self._unstarted.pop(pod.uid, None)
        return extended_ms(started_ms(state) + stay, now_ms, self._patience_ms)

    def _set(self, uid: str, at_ms: int | None) -> None:
        old_ms = self._at_ms.get(uid)
        if old_ms == at_ms:
            return
        if old_ms is not None:
            self._order.remove((self._at_ms.pop(uid), uid))
        if at_ms is not None:
            self._at_ms[uid] = at_ms
            self._order.add((at_ms, uid))


def started_ms(state: PodState) -> int:
    """The kubelet counts a deadline from when it accepted the pod."""
    return state.pod.started_ms or state.bound_ms
