"""Where to look for victims: a domain for each cohort that must have one."""

from collections.abc import Iterator

import numpy as np

from berth.placement.columns import Numbers
from berth.planner.steps import Steps
from berth.planner.topology.cohorts import Cohort
from berth.planner.topology.domains import (
    Domains,
    Sets,
    Space,
    confined,
    domains_of,
    labelled,
    members_of,
    required_in,
    size_of,
)


def domain_scopes(space: Space, sets: Sets, steps: Steps) -> Iterator[Sets]:
    """The sets kept to each domain that this room would let hold them, nearest first."""
    cohorts = [cohort for cohort in required_in(sets) if cohort.anchors or not cohort.slice_size]
    path = [iter([labelled(space.fitter, sets)])]
    while path:
        scoped = next(path[-1], None)
        if scoped is None:
            path.pop()
        elif len(path) > len(cohorts):
            yield from _with_slices_settled(space, scoped)
            yield scoped
        else:
            steps.spend(size_of(sets) + 400 + space.fitter.cluster.nodes.count // 10)
            path.append(_each_domain(space, cohorts[len(path) - 1], scoped))


def _each_domain(space: Space, cohort: Cohort, sets: Sets) -> Iterator[Sets]:
    now, then = domains_of(Space(space.fitter), cohort, sets), domains_of(space, cohort, sets)
    return (confined(sets, cohort, now.mask(domain)) for domain in now.nearest() if then.holds[domain])


def _with_slices_settled(space: Space, sets: Sets) -> Iterator[Sets]:
    """Each slice in turn takes the domain that lacks least for it. Room alone would come in odd pieces."""
    counted: dict[object, tuple[Domains, Domains]] = {}
    claimed: dict[object, Numbers] = {}
    settled = sets
    for cohort, members in members_of(sets).items():
        if not cohort.slice_size or cohort.anchors:
            continue
        like = (cohort.levels, cohort.level, members[0].pods[0].spec, id(members[0].within))
        if like not in counted:
            counted[like] = Domains(Space(space.fitter), cohort, members), Domains(space, cohort, members)
        (now, then), size = counted[like], size_of(members)
        used = claimed.setdefault(like[:2], np.zeros(len(now.room)))
        possible = np.flatnonzero(then.room - used >= size)
        if not len(possible):
            return
        domain = int(possible[(now.room - used).clip(0, size)[possible].argmax()])
        used[domain] += size
        settled = confined(settled, cohort, now.mask(domain))
    if counted:
        yield settled
