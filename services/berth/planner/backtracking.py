"""An exact search through the fit function, for pods whose rules bear on one another."""

from collections import Counter
from collections.abc import Hashable, Iterator

import numpy as np

from berth.planner.draft import Draft
from berth.planner.steps import Steps


def backtrack(draft: Draft, steps: Steps) -> bool:
    """Completes the draft if that can be done, in any order of its pods."""
    # Affinity, spread and the choice of volumes depend on who came first.
    any_order = any(fit.others_can_help or fit.pod.spec.claims for fit in draft.fits)
    order = draft.hardest_first()
    seen: set[Hashable] = set()
    path = [_moves(draft, order, any_order, steps)]
    while path:
        move = next(path[-1], None)
        if move is None:
            path.pop()
            if path:
                draft.take_back()
            continue
        steps.spend(draft.effort + len(draft.placed))
        draft.put(*move)
        if draft.done:
            return True
        assignments = (assignment for _, assignment in draft.placed)
        state = frozenset(Counter(zip(draft.order, assignments, strict=True)).items())
        if state in seen:
            draft.take_back()
        else:
            seen.add(state)
            path.append(_moves(draft, order, any_order, steps))
    return False


def _moves(draft: Draft, order: list[int], any_order: bool, steps: Steps) -> Iterator[tuple[int, str]]:
    """The next pod's set and node. Of like nodes only the first is tried."""
    nodes, waiting = draft.cluster.nodes, [index for index in order if draft.left[index]]
    steps.spend(3 * len(waiting) * draft.effort)
    if not draft.could_finish():
        return
    columns = [column for index in waiting for column in draft.fits[index].likeness()]
    columns += [mask for index in waiting if (mask := draft.sets[index].within) is not None]
    traits = np.stack([*columns, *(draft.slots or {}).values()], axis=1)
    for index in waiting if any_order else waiting[:1]:
        among, feasible = draft.among(index), draft.fits[index].feasible()
        rows = np.flatnonzero(feasible if among is None else feasible & among)
        rows = rows[np.argsort(nodes.ranks()[rows])]
        steps.spend(len(rows))
        first_like: dict[bytes, int] = {}
        for row in rows.tolist():
            first_like.setdefault(traits[row].tobytes(), row)
        yield from ((index, nodes.at(row).name) for row in first_like.values())
