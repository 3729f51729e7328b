"""A fit's rejections as kube-scheduler reports them: each node under the first rule that it fails."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from berth.placement.columns import Mask
from berth.placement.fit import Fit
from berth.placement.nodes import NodeTable
from berth.placement.rules.base import Rejection
from berth.placement.rules.refusals import refusal

_BETWEEN_PARTS = re.compile(r"[:,.] ")
_COUNT_OR_NAME = re.compile(r'^[0-9/]+ |"[^"]*"')


def first_reasons(fit: Fit, nodes: NodeTable) -> dict[str, Mask]:
    """Nodes by reason. One that is short of several resources appears under each."""
    return _first_of((rejection for _, rejection in fit.rejections()), nodes)


def _first_of(rejections: Iterable[Rejection], nodes: NodeTable) -> dict[str, Mask]:
    reasons: dict[str, Mask] = {}
    explained, before_resources = nodes.nowhere(), None
    for rejection in rejections:
        if rejection.resource and before_resources is None:
            before_resources = explained.copy()
        earlier = before_resources if rejection.resource and before_resources is not None else explained
        if (fresh := rejection.nodes & ~earlier).any():
            reasons[rejection.reason] = reasons.get(rejection.reason, fresh) | fresh
            explained |= fresh
    return reasons


def reason_by_node(fit: Fit, nodes: NodeTable) -> dict[str, str]:
    reasons: dict[str, list[str]] = {}
    for reason, mask in first_reasons(fit, nodes).items():
        for name in nodes.names(mask):
            reasons.setdefault(name, []).append(reason)
    return {name: ", ".join(reasons[name]) for name in sorted(reasons)}


class Shortfall(NamedTuple):
    """Why a pod fits nowhere."""

    nodes: int
    # Each cause with the number of nodes that it rules out, or None if it lies with the pod.
    causes: tuple[tuple[str, int | None], ...]


def shortfall(fit: Fit, nodes: NodeTable) -> Shortfall:
    if refused := refusal(fit.pod.spec):
        return Shortfall(nodes.count, ((refused, None),))
    rejections = [rejection for _, rejection in fit.rejections(brief=True)]
    of_pod = {rejection.reason for rejection in rejections if rejection.of_pod}
    counts = {reason: int(np.count_nonzero(mask)) for reason, mask in _first_of(rejections, nodes).items()}
    return Shortfall(nodes.count, tuple((why, None if why in of_pod else n) for why, n in counts.items()))


def summary(fit: Fit, nodes: NodeTable) -> str:
    """The message of a pod that fits nowhere."""
    count, causes = shortfall(fit, nodes)
    if not count and not causes:
        return "no nodes available to schedule pods"
    parts = [reason if ruled_out is None else f"{ruled_out} {reason}" for reason, ruled_out in causes]
    return f"0/{count} nodes are available: {', '.join(sorted(parts))}."


@lru_cache(maxsize=256)
def causes_in(message: str) -> frozenset[str]:
    """For messages in the log. Equal for those that differ only in counts, quoted names and order."""
    return frozenset(_COUNT_OR_NAME.sub("", part.strip(" .")) for part in _BETWEEN_PARTS.split(message))
