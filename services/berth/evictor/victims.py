"""Whether an alarm can be acted on, and at whose cost."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from berth.config.settings import Eviction
from berth.evictor.ranking import rank, requested_resource
from berth.model.commands import RankedPod
from berth.model.eviction import Alarm, PressureHistory
from berth.model.pods import BY_KUBELET, Pod
from berth.model.quantities import rounded_bytes
from berth.model.state import PodState
from berth.policy.ownership import is_ours, is_placeholder
from berth.state.world import World

# Keeps a command small, however many pods a node has.
_MAX_RANKING = 256


class Choice(NamedTuple):
    victim: Pod
    message: str
    ranking: tuple[RankedPod, ...]


def bound_pods(world: World, node: str) -> list[PodState]:
    return [state for state in world.pods_on(node) if state.pod.node == node]


def choose(world: World, alarm: Alarm, history: PressureHistory, eviction: Eviction) -> Choice | None:
    """None while the node must wait, or if every pod is spared."""
    usage = alarm.usage
    if history.settled_ms is not None and usage.taken_ms <= history.settled_ms:
        return None
    states = {state.pod.uid: state for state in bound_pods(world, usage.node)}
    if any(state.ending_id or state.pod.disruption == BY_KUBELET for state in states.values()):
        return None
    sampled = {stats.uid for stats in usage.pods}.union(alarm.unmeasured)
    pods = [state.pod for uid, state in states.items() if uid in sampled and state.bound_ms <= usage.taken_ms]
    ranking = [
        replace(entry, spared=entry.spared or _why_spared(world, states[entry.uid], history, usage.taken_ms))
        for entry in rank(pods, usage, alarm.signal, eviction)
    ]
    for place, entry in enumerate(ranking):
        if entry.spared:
            continue
        if states[entry.uid].retry_ms > usage.taken_ms:
            # Its eviction failed through no fault of its own, which is no reason to take another pod.
            return None
        shown = (*ranking[: min(place, _MAX_RANKING - 1)], *ranking[place:])[:_MAX_RANKING]
        return Choice(states[entry.uid].pod, _message(alarm, entry, place, len(ranking)), shown)
    return None


def _why_spared(world: World, state: PodState, history: PressureHistory, taken_ms: int) -> str:
    pod = state.pod
    if not is_ours(pod, world.config):
        return "it is not Berth's"
    if pod.terminating:
        return "it is already terminating"
    if is_placeholder(pod):
        return "it is a placeholder, which uses nothing"
    if pod.namespace in world.config.sink.protected_namespaces:
        return "its namespace is protected"
    if pod.uid in history.refused and state.retry_ms > taken_ms:
        return "its eviction was refused"
    if len(world.budgets.covering(pod)) > 1:
        return "it has several disruption budgets, so the Eviction API would refuse it"
    return "its disruption budget allows no eviction" if world.budgets.violators([pod]) else ""


def _message(alarm: Alarm, victim: RankedPod, place: int, count: int) -> str:
    signal = alarm.signal
    in_bytes = bool(requested_resource(signal)) and signal.endswith(".available")
    show: Callable[[int], str] = partial(rounded_bytes, digits=2) if in_bytes else str
    available = min(reading.available for reading in alarm.usage.readings if reading.signal == signal)
    use = "reported no usage" if victim.usage is None else f"used {show(victim.usage)}"
    request = f" and requested {show(victim.request)}" if in_bytes else ""
    return (
        f"Node {alarm.usage.node} has {signal} {show(available)}, and its {'hard' if alarm.hard else 'soft'} "
        f"threshold needs {show(alarm.needed)}. The pod {use}{request}, has priority {victim.priority}, "
        f"and ranks {place + 1} of {count}{' behind pods that are spared' if place else ''}."
    )
