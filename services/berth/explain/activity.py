"""What Berth has lately done besides binding, as the console lists it."""

from itertools import islice

from berth.explain.answers import Answer
from berth.explain.witness import Action, Witness
from berth.model.commands import Evict, FailPod, ScaleGroup, TaintNode

_MOST_ACTS = 50


class Act(Answer, frozen=True):
    at: float
    type: str
    title: str
    message: str
    uid: str
    failure: str


def recent_acts(witness: Witness, start_ms: int, at_ms: int) -> list[Act]:
    """Scaling, evictions and failed pods, latest first."""
    acts = []
    for action in islice((a for a in reversed(witness.actions) if a.at_ms <= at_ms), _MOST_ACTS):
        outcome = witness.failures.get(getattr(action, "id", ""))
        failure = outcome.message or outcome.reason if outcome and outcome.at_ms <= at_ms else ""
        uid = "" if isinstance(action, ScaleGroup | TaintNode) else action.uid
        acts.append(Act((action.at_ms - start_ms) / 1000, *_headline(action), action.message, uid, failure))
    return sorted(acts, key=lambda act: -act.at)


def _headline(action: Action) -> tuple[str, str]:
    match action:
        case ScaleGroup():
            return action.reason, f"{action.group} to {action.size}"
        case TaintNode():
            return "Drain" if action.tainted else "DrainUndone", action.node
        case Evict():
            return action.reason, action.pod_key
    return "Failed" if isinstance(action, FailPod) else "Advice", action.pod_key
