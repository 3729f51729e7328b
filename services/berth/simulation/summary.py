"""A run told to people: what was done, what still waits and why, and how full the cluster is."""

import re
from collections import Counter
from collections.abc import Iterator

from berth.model.commands import (
    Bind,
    Command,
    CreatePlaceholder,
    DeletePlaceholder,
    Evict,
    FailPod,
    PodOrder,
    ScaleGroup,
    TaintNode,
)
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.model.quantities import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from berth.policy.ownership import is_ignored, is_ours, is_placeholder
from berth.simulation.command_json import seconds
from berth.simulation.run import Simulation

MAX_LISTED_COMMANDS = 60
_MAX_REASONS = 10
_NAMES_PER_REASON = 3
_BAR_WIDTH = 20


def describe_command(command: Command) -> str:
    """One line: what is done to whom, and why."""
    pod = f"{command.namespace}/{command.name}" if isinstance(command, PodOrder | CreatePlaceholder) else ""
    match command:
        case Bind():
            replaces = " in its placeholder's place" if command.reason == "ReplacesPlaceholder" else ""
            return f"bind     {pod} to {command.node}{replaces}"
        case CreatePlaceholder():
            return f"reserve  {pod} for group {command.task_group} of {command.application}"
        case DeletePlaceholder():
            return f"release  {pod}: {command.reason}"
        case Evict():
            return f"evict    {pod} from {command.node}: {command.message or command.reason}"
        case FailPod():
            return f"fail     {pod}: {command.message or command.reason}"
        case ScaleGroup():
            return f"scale    {command.group} to {command.size}: {command.message or command.reason}"
        case TaintNode():
            return f"{'drain' if command.tainted else 'keep':<9}{command.node}: {command.message}"
    return f"wait     {pod}: {command.message}"


def timeline(simulation: Simulation) -> Iterator[str]:
    ledger = simulation.ledger
    if len(ledger.commands) > MAX_LISTED_COMMANDS:
        counts = Counter(type(command).__name__ for command in ledger.commands)
        tally = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
        yield f"Commands: {tally} (--output json lists them)"
        return
    yield from (timeline_entry(simulation, command) for command in ledger.commands)


def timeline_entry(simulation: Simulation, command: Command) -> str:
    refusal = simulation.ledger.refusals.get(command.id)
    ending = f" (refused: {refusal.message})" if refusal else ""
    return f"{seconds(command.at_ms - simulation.start_ms):>7} s  {describe_command(command)}{ending}"


def summary(simulation: Simulation) -> Iterator[str]:
    ledger, store = simulation.ledger, simulation.cluster.store
    pending = [pod for pod in store.pods.values() if not (pod.node or pod.finished or is_placeholder(pod))]
    counts = {
        "already on a node": sum(
            bool(pod.node) and pod.uid not in ledger.binds and not is_placeholder(pod)
            for pod in ledger.pods.values()
        ),
        "deleted while waiting": sum(
            not pod.node and pod.uid not in ledger.binds and not is_placeholder(pod)
            for pod in store.departed.values()
        ),
        "evicted": len({command.uid for command in ledger.carried_out(Evict)}),
        "failed": len(ledger.carried_out(FailPod)),
    }
    rest = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    elapsed, nodes = seconds(simulation.now_ms - simulation.start_ms), len(store.all(Node))
    yield (
        f"After {elapsed:,} s on {nodes:,} node{'' if nodes == 1 else 's'}: "
        f"{ledger.bound_count():,} bound, {len(pending):,} pending{rest}"
    )
    if pending:
        yield from ("", "Pending", *_reasons(simulation, pending))
    if ledger.advice:
        yield from ("", "Would evict, if eviction.mode were not advise", *_advice(simulation))
    if ledger.peaks:
        yield from ("", "Requested of allocatable", *_fullness(simulation))


def _advice(simulation: Simulation) -> Iterator[str]:
    advice = simulation.ledger.advice
    for one in advice[:MAX_LISTED_COMMANDS]:
        at = seconds(one.at_ms - simulation.start_ms)
        yield f"{at:>7} s  {one.namespace}/{one.name} from {one.node}: {one.message}"
    if len(advice) > MAX_LISTED_COMMANDS:
        yield f"{'':>9}and {len(advice) - MAX_LISTED_COMMANDS:,} more"


def _reasons(simulation: Simulation, pending: list[Pod]) -> Iterator[str]:
    """Messages that differ only in counts and order are one reason, told by its latest pod's message."""
    groups: dict[frozenset[str], list[Pod]] = {}
    for pod in pending:
        words = frozenset(re.findall(r"[^\W\d][\w/-]*", _why(simulation, pod)))
        groups.setdefault(words, []).append(pod)
    largest = sorted(groups.values(), key=len, reverse=True)
    for pods in largest[:_MAX_REASONS]:
        more = f" and {len(pods) - _NAMES_PER_REASON:,} more" if len(pods) > _NAMES_PER_REASON else ""
        yield f"{len(pods):>7,}  {_why(simulation, pods[-1])}"
        yield f"{'':>9}{', '.join(pod.key for pod in pods[:_NAMES_PER_REASON])}{more}"
    if others := largest[_MAX_REASONS:]:
        yield f"{sum(map(len, others)):>7,}  for {len(others):,} other reasons"


def _why(simulation: Simulation, pod: Pod) -> str:
    binds = simulation.ledger.binds.get(pod.uid)
    if binds and binds[-1].id not in simulation.ledger.refusals:
        return "its bind is still on the way"
    if is_ignored(pod):
        return "ignored, as its ignore-application annotation asks"
    if not is_ours(pod, simulation.config):
        return f"left to the scheduler {pod.spec.scheduler_name}"
    if pod.terminating:
        return "being deleted"
    if pod.spec.gates:
        return f"held by scheduling gates: {', '.join(pod.spec.gates)}"
    wait = simulation.ledger.waits.get(pod.uid)
    return wait.message if wait else "not yet considered"


def _fullness(simulation: Simulation) -> Iterator[str]:
    store, peaks = simulation.cluster.store, simulation.ledger.peaks
    width = max(map(len, peaks))
    for resource in sorted(peaks, key=lambda name: (name == PODS, name not in (CPU, MEMORY), name)):
        used, total = store.requested[resource], store.allocatable[resource]
        share = used / total if total else 0
        bar = ("#" * round(min(share, 1) * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
        peak = f"  (peak {peaks[resource]:.1%})" if peaks[resource] > share + 0.001 else ""
        amounts = f"{_amount(resource, used)} of {_amount(resource, total)}"
        yield f"  {resource:<{width}}  {bar} {share:>6.1%}  {amounts}{peak}"


def _amount(resource: str, amount: int) -> str:
    if resource == CPU:
        return f"{amount / 1000:,.3f}".rstrip("0").rstrip(".")
    if resource in (MEMORY, EPHEMERAL_STORAGE) or resource.startswith("hugepages-"):
        unit, size = next(
            (u, 1024**p) for u, p in (("Ti", 4), ("Gi", 3), ("Mi", 2)) if amount >= 1024**p or p == 2
        )
        return f"{amount / size:,.1f}".removesuffix(".0") + unit
    return f"{amount:,}"
