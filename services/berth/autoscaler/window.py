"""Which of the waiting pods one pass takes on, so that a long backlog makes no long pass."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from berth.autoscaler.demand import Turn
from berth.autoscaler.supply import Supply
from berth.model.pods import Pod, PodSpec
from berth.model.scaling import BOUGHT, GANG_INCOMPLETE, NO_GROUP, UPCOMING, ScaleVerdict
from berth.placement.rules.resources import needs_of
from berth.placement.waiting import node_rules_key
from berth.state.world import World

T = TypeVar("T")

# In units of what one more like pod costs: the head of the backlog, and the turns behind it.
HEAD = 4_500
BEHIND = 3_000
# What a pod of another shape costs, a job, and a node.
_SHAPE, _JOB, _NODE = 10, 10, 4
# So much more may be spent rather than part a pod from its like, which would take another purchase.
_LEEWAY = 100
# One pass may not get through more pods than this, so passes follow sooner while any has no verdict.
LONG_BACKLOG = 400


def rotated(items: list[T], round: int) -> list[T]:
    """From another start in each round, and the same in a replay. A prime stride comes to every start."""
    start = round * 104_729 % len(items) if items else 0
    return items[start:] + items[:start]


class Window:
    def __init__(
        self, world: World, supply: Supply, verdict_of: Callable[[str], ScaleVerdict | None], round: int
    ) -> None:
        # Whether it passed over pods that count on the nodes that are coming.
        self.leaves_claims = False
        self._supply = supply
        self._verdict_of = verdict_of
        self._round = round
        self._growth = world.growth()
        self._is_blind = any(template is None for template in self._growth.templates)
        self._shapes: set[Hashable] = set()
        self._suited: dict[Hashable, list[dict[str, int]]] = {}
        self._places: dict[PodSpec, int] = {}

    def choose(self, turns: Sequence[Turn]) -> tuple[Sequence[Turn], Sequence[Turn]]:
        """The head; and of the rest, those never judged and then in rotation those that a node may help."""
        count = self._within(turns, HEAD)
        growing = {group.name for group in self._supply.groups if group.coming or group.starting}
        fresh, again = [], []
        for at in range(count, len(turns)):
            pod = turns[at].states[-1].pod
            if (verdict := self._verdict_of(pod.uid)) is None:
                fresh.append(at)
            elif verdict.reason in (BOUGHT, UPCOMING) and verdict.group in growing:
                self.leaves_claims = True
            elif verdict.reason not in (NO_GROUP, GANG_INCOMPLETE) or self._places_on_new_node(pod):
                again.append(at)
        behind = [*fresh, *rotated(again, self._round)][:BEHIND]
        chosen = sorted(behind[: self._within([turns[at] for at in behind], BEHIND)])
        return turns[:count], [turns[at] for at in chosen]

    def _within(self, turns: Sequence[Turn], budget: float) -> int:
        """How many of them begin before the budget is spent."""
        if len(turns) < 2:
            return len(turns)
        for count, (key, states, is_job) in enumerate(turns):
            first = states[0].pod
            if budget <= 0 and (budget <= -_LEEWAY or (key, first.spec, first.namespace) not in self._shapes):
                return count
            budget -= _JOB * is_job
            for state in states:
                pod = state.pod
                if (shape := (key, pod.spec, pod.namespace)) not in self._shapes:
                    self._shapes.add(shape)
                    budget -= _SHAPE
                budget -= 1 + (_NODE / places if (places := self._places_on_new_node(pod)) else 0)
        return len(turns)

    def _places_on_new_node(self, pod: Pod) -> int:
        """On the first that might take it, by the rules that read only nodes. Zero if none would."""
        if not self._supply.offers:
            return 0
        if (places := self._places.get(pod.spec)) is None:
            needs = needs_of(pod.spec)
            counts = (min(room.get(name, 0) // n for name, n in needs) for room in self._rooms_for(pod))
            places = self._places[pod.spec] = next(
                (count for count in counts if count > 0), int(self._is_blind)
            )
        return places

    def _rooms_for(self, pod: Pod) -> list[dict[str, int]]:
        if (key := node_rules_key(pod.spec)) not in self._suited:
            growth, suited = self._growth, self._growth.fit(pod).suited
            self._suited[key] = [growth.samples.nodes.at(row).free for row in suited.nonzero()[0].tolist()]
        return self._suited[key]
