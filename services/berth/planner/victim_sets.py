"""Guarantees, budgets, affinity and spread can make fewer victims work where all of them do not."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations

from berth.placement import changes
from berth.placement.fit import Fitter
from berth.planner import counting
from berth.planner.draft import Draft
from berth.planner.eligibility import Eligibility
from berth.planner.residents import Resident
from berth.planner.steps import Steps
from berth.planner.victims import Victims
from berth.state.world import World

# With more candidates than this in doubt, no set is tried.
_FEW = 10
_TAKE_STEPS = 40


class VictimSets:
    """The sets that are worth a try, for one job."""

    def __init__(self, rules: Eligibility, fitter: Fitter, world: World, steps: Steps) -> None:
        self._rules = rules
        self._world = world
        self._cluster = world.cluster
        self._steps = steps
        self._blank = Draft(fitter, rules.job.pod_sets)
        self._verdicts: dict[Hashable, bool] = {}

    def among(self, candidates: list[Resident]) -> Iterator[Sequence[Resident]]:
        candidates = [r for r in candidates if self._victims().take((r,)) is not None]
        roles = {r.pod.uid: role for r in candidates if any(role := self._role(r))}
        helpers, others = (
            [r for r in candidates if (r.pod.uid in roles) is helps] for helps in (True, False)
        )
        limited = self._victims().take(candidates) is None
        if not 0 < len(candidates if limited else helpers) <= _FEW or not self._could_do(candidates):
            return
        alike = {r.pod.uid: (r.occupant.node, r.occupant.presence, roles[r.pod.uid]) for r in helpers}
        lone = self._rules.job.size == 1 and not any(r.gang for r in candidates)
        for some in (some for size in range(len(helpers) + 1) for some in combinations(helpers, size)):
            self._steps.spend(5)
            if lone and not self._has_company(
                some, frozenset(Counter(alike[r.pod.uid] for r in some).items())
            ):
                continue
            for chosen in self._largest(some, others) if limited else [(*others, *some)]:
                self._steps.spend(10 * len(self._blank.fits) * self._blank.effort + 60 * len(chosen))
                yield chosen

    def _victims(self) -> Victims:
        return Victims(self._rules, self._world)

    def _role(self, resident: Resident) -> tuple[bool, ...]:
        """Whether it counts for each rule by which its going could keep a pod of the job from a node."""
        other, role = resident.pod, list[bool]()
        for pod in (fit.pod for fit in self._blank.fits):
            selectors = (each.selector for each in pod.spec.spread if each.hard)
            same = other.namespace == pod.namespace
            role += [same and each is not None and each.matches(other.labels) for each in selectors]
            role.append(counting.attracts(self._cluster, other, pod))
        return tuple(role)

    def _could_do(self, candidates: list[Resident]) -> bool:
        """With all gone, by the rules that no pod's staying helps to meet."""
        with self._cluster.overlay():
            for resident in candidates:
                for uid in (resident.pod.uid, *(resident.gang.members if resident.gang else ())):
                    self._cluster.remove(uid)
            return all(self._blank.places(at).sum() >= left for at, left in enumerate(self._blank.left))

    def _has_company(self, gone: Sequence[Resident], likeness: Hashable) -> bool:
        """Whether affinity and spread then let a lone pod onto any node. They only count pods."""
        if likeness not in self._verdicts:
            self._steps.spend(5 * self._blank.effort + 30 * len(gone))
            fit = self._blank.fits[0]
            with self._cluster.overlay():
                for resident in gone:
                    self._cluster.remove(resident.pod.uid)
                allowed = fit.big_enough()
                for rule, rejection in fit.rejections():
                    if rule.wake_on & changes.POD_PLACED:
                        allowed &= ~rejection.nodes
            self._verdicts[likeness] = bool(allowed.any())
        return self._verdicts[likeness]

    def _largest(self, some: Sequence[Resident], others: list[Resident]) -> Iterator[Sequence[Resident]]:
        """The permitted sets that no other could join, since the going of these others never hurts."""
        victims = self._victims()

        def may_join(resident: Resident) -> bool:
            self._steps.spend(_TAKE_STEPS)
            victims.drop(added := victims.take((resident,)) or [])
            return bool(added)

        def extend(at: int) -> Iterator[Sequence[Resident]]:
            if at == len(others):
                if not any(map(may_join, others)):
                    yield tuple(victims.chosen.values())
                return
            self._steps.spend(_TAKE_STEPS)
            if added := victims.take((others[at],)):
                yield from extend(at + 1)
                victims.drop(added)
            yield from extend(at + 1)

        return extend(0) if victims.take(some) is not None else iter(())
