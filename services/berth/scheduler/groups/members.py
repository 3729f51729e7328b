"""A group's members that are not leaving, in bunches, so that one's event costs no look at the rest."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from berth.model import keys
from berth.model.applications import Quorum
from berth.model.state import PodState, ticket_of
from berth.policy.applications import controller_of
from berth.policy.groups import core_size
from berth.policy.membership import groups_of, role_in_group, sizing_job


class Bunch(NamedTuple):
    """Members that differ in nothing that their group's phase, status or messages depend on."""

    # In order of creation, then of appearance.
    states: list[PodState]

    @property
    def oldest(self) -> PodState:
        return self.states[0]


class Members:
    def __init__(self) -> None:
        self._bunches: dict[Hashable, Bunch] = {}

    def count(self, state: PodState, sign: int) -> None:
        key = _likeness(state)
        states = self._bunches.setdefault(key, Bunch([])).states
        if sign > 0:
            insort(states, state, key=ticket_of)
            return
        del states[bisect_left(states, ticket_of(state), key=ticket_of)]
        if not states:
            del self._bunches[key]

    def bunches(self, test: Callable[[PodState], object] = bool) -> list[Bunch]:
        """Those whose oldest member passes the test, in the order of those members."""
        found = (bunch for bunch in self._bunches.values() if test(bunch.oldest))
        return sorted(found, key=lambda bunch: ticket_of(bunch.oldest))

    def samples(self) -> list[PodState]:
        """The oldest of each bunch. The first with any such trait is among them."""
        return [bunch.oldest for bunch in self.bunches()]


def roles_in(bunches: Iterable[Bunch]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for bunch in bunches:
        counts[role_in_group(bunch.oldest.pod)] += len(bunch.states)
    return counts


def meets(quorum: Quorum, bunches: Iterable[Bunch]) -> bool:
    return core_size(quorum, roles_in(bunches)) == quorum.minimum


def _likeness(state: PodState) -> Hashable:
    pod = state.pod
    declared = (*groups_of(pod), pod.annotations.get(keys.GANG_SIZE), sizing_job(pod), controller_of(pod))
    progress = (bool(state.node), bool(state.held_node), bool(pod.node), pod.phase, bool(state.bind_id))
    told = None if state.node else (state.reported_reason, state.reported_message, bool(state.partner_uid))
    standing = (role_in_group(pod), pod.spec.priority, bool(pod.spec.gates), state.retry_ms, state.failures)
    return declared, progress, told, standing
