"""Gives back every victim that a plan can do without."""

from collections import Counter
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from berth.placement.columns import Mask
from berth.placement.fit import Fit, Fitter
from berth.placement.rules.resources import Needs
from berth.planner import counting
from berth.planner.jobs import Held, Placed
from berth.planner.quota import Amounts, add_to, with_pod_slot
from berth.planner.residents import Resident
from berth.planner.steps import OutOfSteps, Steps
from berth.planner.topology.placing import place
from berth.planner.victims import Victims


class _Tally(NamedTuple):
    needs: Needs
    suited: Mask
    # The most on one node, and how many there are.
    most: int
    pods: int


class Sparing:
    """Works inside an overlay in which the victims have gone and the job's pods are not placed."""

    def __init__(self, fitter: Fitter, victims: Victims, placed: list[Placed], steps: Steps) -> None:
        self._fitter = fitter
        self._cluster = fitter.cluster
        self._victims = victims
        self._job = victims.rules.job
        self._fits = [fitter(pod_set.pods[0]) for pod_set in self._job.pod_sets]
        self._steps = steps
        self._placed = placed

    def run(self) -> list[Placed] | None:
        """Returns the assignments, which it may have changed, or None if they do not hold together."""
        self._spare_where_room_is_left()
        with suppress(OutOfSteps):
            while self._spare_by_moving():
                pass
        # A victim that was taken for one pod may be what an earlier one had to be near.
        holds = all(fit.only_needs_room for fit in self._fits) or self._still_fits()
        return self._placed if holds else None

    def _units(self) -> list[list[Resident]]:
        """The most important first. A gang that goes whole comes back whole."""
        victims = self._victims
        units: dict[object, list[Resident]] = {}
        for resident in sorted(victims.chosen.values(), key=self._importance, reverse=True):
            gang = resident.gang
            whole = gang is not None and gang.whole and victims.has_broken(gang)
            units.setdefault(gang if whole else resident.pod.uid, []).append(resident)
        return list(units.values())

    def _importance(self, resident: Resident) -> tuple[object, ...]:
        """As it was before it was chosen. Budgets that are broken are mended first."""
        victims = self._victims
        broke = not victims.within_budgets
        if not broke and resident.gang is None:
            return (False, *victims.importance(resident))
        victims.drop((resident,))
        key = (broke and victims.cost_of((resident,)).broken_budgets, *victims.importance(resident))
        victims.add((resident,))
        return key

    def _spare_where_room_is_left(self) -> None:
        """With every pod where it is. Arithmetic decides, and the fit function checks the result once."""
        asked: dict[str, Amounts] = {}
        for pod, assignment in self._placed:
            add_to(asked.setdefault(assignment.node, {}), with_pod_slot(pod.spec.requests))
        hosts, spared = self._cluster.nodes.hosts, []
        for unit in self._units():
            if all(
                hosts[node].free.get(resource, 0) - amount >= asked[node][resource]
                for node, amounts in _by_node(unit).items()
                for resource, amount in amounts.items()
                if asked.get(node, {}).get(resource)
            ) and self._put_back(unit):
                spared += unit
        if spared and not self._still_fits():
            self._take_again(spared)

    def _spare_by_moving(self) -> bool:
        """Plans the job afresh without each victim. Returns whether it spared any."""
        job, before, slack = self._job, len(self._victims.chosen), self._slack()
        effort = job.size * 60 + len(job.pod_sets) * (400 + self._cluster.nodes.count // 10)
        for unit in self._units():
            if self._loses_more(unit, slack):
                continue
            self._steps.spend(effort * (3 if job.has_cohorts else 1))
            if not self._put_back(unit):
                continue
            placed = None
            try:
                placed = place(self._fitter, job.pod_sets, self._as_held(), self._steps)
            finally:
                if placed is None:
                    self._take_again(unit)
            if placed is not None:
                self._placed, slack = placed, self._slack()
        return len(self._victims.chosen) < before

    def _slack(self) -> list[int]:
        """For each tally, how many more places the nodes have than it needs."""
        free, slack = self._cluster.nodes.free, []
        for needs, suited, most, pods in self._tallies:
            counts = suited * most
            for resource, amount in needs:
                counts = np.minimum(counts, free(resource) // amount)
            slack.append(int(counts.clip(0).sum()) - pods)
        return slack

    def _loses_more(self, unit: list[Resident], slack: list[int]) -> bool:
        hosts, taken = self._cluster.nodes.hosts, _by_node(unit)
        for (needs, suited, most, _), spare in zip(self._tallies, slack, strict=True):
            for node, amounts in taken.items():
                if (host := hosts.get(node)) is not None and suited[host.row]:
                    now = min(most, *(host.free.get(name, 0) // n for name, n in needs))
                    then = min(
                        most, *((host.free.get(name, 0) - amounts.get(name, 0)) // n for name, n in needs)
                    )
                    spare -= max(0, now) - max(0, then)
            if spare < 0:
                return True
            self._steps.spend(3 * len(taken))
        return False

    @cached_property
    def _tallies(self) -> list[_Tally]:
        """One for each kind of pod, after one for them all at the size of the smallest."""
        fits: dict[object, Fit] = {}
        pods: Counter[Fit] = Counter()
        for fit, pod_set in zip(self._fits, self._job.pod_sets, strict=True):
            pods[fits.setdefault(self._fitter.shape_of(fit.pod), fit)] += len(pod_set.pods)
        each = [_Tally(f.needs, f.suited, 1 if f.pod.spec.host_ports else n, n) for f, n in pods.items()]
        suited, size = np.logical_or.reduce([fit.suited for fit in pods]), self._job.size
        return each if len(each) == 1 else [_Tally(counting.least_needs(pods), suited, size, size), *each]

    def _as_held(self) -> list[Held]:
        roles = {pod.uid: pod_set.role for pod_set in self._job.pod_sets for pod in pod_set.pods}
        return [Held(pod.uid, roles[pod.uid], assignment.node) for pod, assignment in self._placed]

    def _still_fits(self) -> bool:
        """If so, devices are chosen afresh, as other ones may be free by now."""
        with self._cluster.overlay():
            fit_of = {
                pod.uid: fit for fit, s in zip(self._fits, self._job.pod_sets, strict=True) for pod in s.pods
            }
            placed = []
            for pod, old in self._placed:
                fit = fit_of[pod.uid]
                if not fit.admits(old.node) or (new := fit.assignment(old.node)).volumes != old.volumes:
                    return False
                self._cluster.assume(pod, new)
                placed.append((pod, new))
        self._placed = placed
        return True

    def _put_back(self, unit: list[Resident]) -> bool:
        """Does nothing if the job's queues need what the unit frees."""
        self._victims.drop(unit)
        if not self._victims.within_quota():
            self._victims.add(unit)
            return False
        for resident in unit:
            self._cluster.set_occupant(resident.pod.uid, resident.occupant)
        return True

    def _take_again(self, residents: list[Resident]) -> None:
        self._victims.add(residents)
        for resident in residents:
            self._cluster.remove(resident.pod.uid)


def _by_node(unit: list[Resident]) -> dict[str, Amounts]:
    amounts: dict[str, Amounts] = {}
    for resident in unit:
        add_to(amounts.setdefault(resident.occupant.node, {}), with_pod_slot(resident.occupant.requests))
    return amounts
