"""The fit function's view of one pod: why it fits nowhere, or why it got the node that it got."""

from berth.explain.answers import Candidate, Choice, Diagnosis
from berth.explain.obstacles import blockers, lack, nearest_nodes
from berth.explain.remedies import remedies
from berth.model.commands import GANG_PLAN, NOMINATED, REPLACES_PLACEHOLDER, Bind
from berth.model.pods import Pod
from berth.placement.verdicts import summary
from berth.state.world import World

_NEAREST_SHOWN = 3
_NEAREST_TRIED = 8
_RUNNERS_UP = 3
_FIXED_CHOICES = {
    NOMINATED: "room was held for it there while its victims left",
    REPLACES_PLACEHOLDER: "it took the place of its gang's placeholder",
    GANG_PLAN: "it was part of a plan in which the whole gang fits",
}


def diagnose(world: World, pod: Pod) -> Diagnosis:
    nodes = world.cluster.nodes
    with world.judging(pod) as fit:
        fits, blocked = int(fit.feasible().sum()), blockers(fit, nodes)
        if fits:
            message = f"{fits}/{nodes.count} nodes are available, and the best is {fit.best()}."
            return Diagnosis(pod.key, message, nodes.count, fits, blocked, [], [])
        message, nearest = summary(fit, nodes), nearest_nodes(fit, nodes, _NEAREST_TRIED)
        lacks = [lack(fit, nodes, node) for node in nearest[:_NEAREST_SHOWN]]
    return Diagnosis(pod.key, message, nodes.count, 0, blocked, lacks, remedies(world, pod, nearest))


def judge_choice(world: World, pod: Pod, bind: Bind) -> Choice:
    """The world must be as it was just before the Bind."""
    nodes = world.cluster.nodes
    with world.judging(pod) as fit:
        blocked, ranking = blockers(fit, nodes), fit.ranking(nodes.count)
    ranked = [
        Candidate(name, round(sum(scores.values()), 2), {k: round(v, 2) for k, v in scores.items()})
        for place, (name, scores) in enumerate(ranking)
        if place <= _RUNNERS_UP or name == bind.node
    ]
    chosen = next((candidate for candidate in ranked if candidate.node == bind.node), None)
    others = [candidate for candidate in ranked if candidate is not chosen][:_RUNNERS_UP]
    message = _FIXED_CHOICES.get(bind.reason) or _on_points(bind.node, ranking)
    return Choice(bind.node, bind.reason, message, nodes.count, len(ranking), chosen, others, blocked)


def _on_points(node: str, ranking: list[tuple[str, dict[str, float]]]) -> str:
    if not ranking or ranking[0][0] != node:
        return "this version of Berth would not choose it from the same state"
    if len(ranking) == 1:
        return "it was the only node that fit"
    (_, first), (rival, second) = ranking[:2]
    leads = {name: points - second[name] for name, points in first.items()}
    if abs(sum(leads.values())) < 1e-9:
        return f"of the {len(ranking):,} nodes that fit it tied for the best score, and came first by name"
    ahead_on = max(leads, key=leads.__getitem__)
    return f"of the {len(ranking):,} nodes that fit it scored best, ahead of {rival} on {ahead_on}"
