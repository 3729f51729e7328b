"""A fit's rejections as kube-scheduler reports them: each node under the first rule that it fails."""

import re

import numpy as np

from berth.placement.columns import Mask
from berth.placement.fit import Fit
from berth.placement.nodes import NodeTable
from berth.placement.rules.refusals import refusal

_BETWEEN_PARTS = re.compile(r"[:,.] ")
_DIGITS = re.compile(r"\d+")


def first_reasons(fit: Fit, nodes: NodeTable) -> dict[str, Mask]:
    """Nodes by reason. One that is short of several resources appears under each."""
    reasons: dict[str, Mask] = {}
    explained, before_resources = nodes.nowhere(), None
    for _, rejection in fit.rejections():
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


def summary(fit: Fit, nodes: NodeTable) -> str:
    """The message of a pod that fits nowhere."""
    opening = f"0/{nodes.count} nodes are available"
    if fit.pod.spec.unsupported:
        return f"{opening}: {refusal(fit.pod.spec.unsupported)}."
    if not nodes.count:
        return "no nodes available to schedule pods"
    parts = [
        f"{np.count_nonzero(mask)} {reason}" if reason.startswith(("node", "Insuff", "Too")) else reason
        for reason, mask in first_reasons(fit, nodes).items()
    ]
    return f"{opening}: {', '.join(sorted(parts))}."


def causes_in(message: str) -> frozenset[str]:
    """Equal for messages that differ only in their numbers and the order of their parts."""
    return frozenset(part.strip(" .") for part in _BETWEEN_PARTS.split(_DIGITS.sub("", message)))
