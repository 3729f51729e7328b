"""What time limits and the scheduler's bookings say of the room there will be by when a node could come."""

from collections.abc import Container, Iterator

from berth.model.base import Map
from berth.model.bookings import Booking
from berth.model.pods import Pod, PodSpec
from berth.model.quantities import PODS
from berth.model.state import PodState
from berth.planner.quota import Amounts, add_to, default_limit_ms
from berth.policy.run_times import stay_ms
from berth.scheduler.backfill.ends import started_ms
from berth.scheduler.workloads import Workloads
from berth.state.world import World


class Forecast:
    def __init__(self, world: World, workloads: Workloads, now_ms: int) -> None:
        config = world.config
        stated = config.autoscaler.provision_seconds
        self._world = world
        self._workloads = workloads
        self._now_ms = now_ms
        self._lead_ms = round(1000 * (config.simulation.provision_seconds if stated is None else stated))
        # Room that comes free is worth waiting for only if the job will have a booking to keep it by then.
        self._books_in_time = (
            config.backfill.enabled and 1000 * config.backfill.after_seconds <= self._lead_ms
        )

    def starts_soon(self, booking: Booking) -> bool:
        if not booking.pods or booking.start_ms is None or booking.start_ms > self._now_ms + self._lead_ms:
            return False
        # The scheduler guesses at the end of a pod that has outlasted its limit. That is not worth a wait.
        states = (
            state for pods in booking.pods for node in pods.nodes for state in self._world.pods_on(node)
        )
        return all(end_ms is None or end_ms > self._now_ms for end_ms in map(self._end_ms, states))

    def timers(self) -> Iterator[int]:
        """A pod's end comes within sight, or passes while the pod runs on."""
        starts = [booking.start_ms for booking in self._world.bookings if booking.start_ms is not None]
        for at_ms in (*starts, *(end_ms for end_ms, _ in self._ends())):
            yield from (at_ms - self._lead_ms, at_ms)

    def let_end(self) -> set[str]:
        """Takes the pods that will have ended out of the overlay, and returns their nodes."""
        ending = [state for end_ms, state in self._ends() if end_ms <= self._now_ms + self._lead_ms]
        for state in ending:
            self._world.cluster.remove(state.pod.uid)
        return {state.node for state in ending}

    def hold_all_but(self, jobs: Container[str]) -> None:
        for booking in self._world.bookings:
            if booking.job not in jobs:
                self.hold(booking.job)

    def hold(self, job: str) -> None:
        """In the overlay, takes the room that the scheduler keeps for a job that still waits."""
        booking, cluster = self._world.bookings.get(job), self._world.cluster
        for node, amounts in self._kept(booking).items() if booking else ():
            requests = Map({name: amount for name, amount in amounts.items() if amount > 0 and name != PODS})
            if requests and cluster.nodes.node(node):
                cluster.place(Pod(f"booked/{job}/{node}", "booked", spec=PodSpec(requests)), node)

    def _kept(self, booking: Booking) -> dict[str, Amounts]:
        if booking.start_ms is None:
            return {kept.place: dict(kept.amounts) for kept in booking.kept_nodes}
        nodes: dict[str, Amounts] = {}
        for pods in booking.pods:
            for node, count in pods.nodes.items():
                add_to(nodes.setdefault(node, {}), pods.needs, count)
        for node, amounts in nodes.items():
            for state in self._world.pods_on(node):
                if (end_ms := self._end_ms(state)) is not None and end_ms <= booking.start_ms:
                    add_to(amounts, state.pod.spec.requests, -1)
        return nodes

    def _ends(self) -> Iterator[tuple[int, PodState]]:
        """A pod that has outlasted its limit is not counted on."""
        for state in self._world.pods.by_uid.values() if self._books_in_time else ():
            if (end_ms := self._end_ms(state)) is not None and end_ms > self._now_ms:
                yield end_ms, state

    def _end_ms(self, state: PodState) -> int | None:
        workload = self._workloads.of_pod.get(state.pod.uid)
        default_ms = default_limit_ms(workload.queue if workload else None)
        stay = stay_ms(state.pod, default_ms) if state.node else None
        return None if stay is None else started_ms(state) + stay
