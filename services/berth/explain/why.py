"""Puts together one pod's explanation from its story and the state at the time asked about."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from berth.explain import standing as stands
from berth.explain import stories
from berth.explain.answers import Choice, Diagnosis, Eviction, Explanation, Hold, Line, Namesake
from berth.explain.devices import device_notes
from berth.explain.fitting import diagnose
from berth.explain.gangs import gang_status
from berth.explain.moves import move_notes
from berth.explain.names import matches
from berth.explain.preemption import preemption_notes
from berth.explain.stories import Sighting, Story
from berth.explain.wording import amount_of, counted, quantity, sentence, some_of
from berth.model.commands import (
    GANG_INCOMPLETE,
    NODE_PRESSURE,
    DeletePlaceholder,
    Evict,
    FailPod,
    Unschedulable,
)
from berth.model.errors import InputError
from berth.model.eviction import EvictionAdvice
from berth.model.pods import BY_KUBELET
from berth.model.records import Record
from berth.model.rounds import AUTOSCALER
from berth.model.scaling import BOUGHT, ScaleVerdict
from berth.model.state import PodState
from berth.planner.quota import demand_of
from berth.policy.ownership import is_ignored, is_ours, warnings
from berth.scheduler.decider import Scheduler
from berth.scheduler.gangs.progress import plans_members
from berth.scheduler.topology import is_constrained
from berth.scheduler.workloads import Workload
from berth.state.producers import describe_awaited

PENDING = "Pending"
_WAITING = (stands.GATED, stands.HELD, stands.GANG, stands.QUOTA, stands.NO_NODE, stands.NEW)
_NAMESAKES = 20
_EVICTED_BY = {NODE_PRESSURE: "the evictor", GANG_INCOMPLETE: "the scheduler"}


def choose(known: Iterable[Story], query: str, at_ms: int) -> list[Story]:
    """The pods that the query may mean, oldest first. The last is the one to explain."""
    found = [story for story in known if matches(story.pod, query) and story.first_ms <= at_ms]
    found = [story for story in found if story.pod.uid == query] or found
    if len(keys := sorted({story.pod.key for story in found})) > 1:
        raise InputError(f"{query} may mean {some_of(keys)}; name the namespace too")
    return sorted(found, key=lambda story: story.first_ms)


def explain(
    found: list[Story], scheduler: Scheduler, choice: Choice | None, start_ms: int, at_ms: int
) -> Explanation:
    story, world = found[-1], scheduler.world
    state, workload = world.pods.by_uid.get(story.pod.uid), scheduler.workloads.of_pod.get(story.pod.uid)
    pod, happened = state.pod if state else story.pod, list(story.standing(at_ms))
    stand, summary = (
        stands.standing(scheduler, state, at_ms) if state else _ending(story, happened, scheduler)
    )
    waiting = state if stand in _WAITING else None
    diagnosis = _diagnosis(scheduler, waiting, stand) if waiting else None
    if diagnosis and workload and is_constrained(workload, pod):
        # A diagnosis goes node by node, so what it says would fit may lie in the wrong domain.
        diagnosis = None if diagnosis.fits else replace(diagnosis, remedies=[])
    elif diagnosis and stand == stands.NO_NODE and not diagnosis.fits:
        summary = diagnosis.message
    if diagnosis and workload and plans_members(workload) and workload.live > 1:
        # Room for this one pod would not start its gang.
        diagnosis = replace(diagnosis, remedies=[])
    eviction = _eviction(happened, pod.uid, start_ms)
    if eviction and not eviction.advice_only:
        stand, summary = (
            "Evicted",
            f"It was evicted from {eviction.node} by {eviction.by}: {eviction.message}",
        )
    return Explanation(
        pod=pod.key,
        uid=pod.uid,
        status=PENDING if waiting else stand,
        summary=summary,
        node=state.node if state else pod.node,
        queue=workload.record.queue if workload and workload.record else "",
        priority=pod.spec.priority,
        requests=dict(pod.spec.requests),
        start_ms=start_ms,
        at=(at_ms - start_ms) / 1000,
        notes=[
            *_notes(story, state, scheduler),
            *(device_notes(world.cluster, state) if state else ()),
            *(move_notes(scheduler, state, stand, at_ms) if state else ()),
            *(_quota_notes(workload, waiting) if workload and waiting else ()),
            *(preemption_notes(scheduler, waiting, at_ms) if waiting else ()),
        ],
        diagnosis=diagnosis,
        hold=_hold(scheduler, waiting) if waiting and waiting.held_node else None,
        gang=gang_status(scheduler, workload, at_ms) if workload else None,
        autoscaler=_autoscaler(happened, scheduler, stand),
        choice=choice,
        eviction=eviction,
        history=[
            Line((ms - start_ms) / 1000, *stories.told(what, pod.uid)) for ms, what in story.until(at_ms)
        ],
        namesakes=[
            Namesake(other.pod.uid, other.pod.key, (other.first_ms - start_ms) / 1000)
            for other in found[-_NAMESAKES - 1 : -1]
        ],
    )


def _ending(story: Story, happened: list[Sighting | Record], scheduler: Scheduler) -> tuple[str, str]:
    pod = story.pod
    for what in happened:
        if isinstance(what, FailPod):
            return "Failed", f"Berth failed it: {what.message or what.reason}"
        if isinstance(what, DeletePlaceholder) and what.uid == pod.uid:
            return "Deleted", f"It was a placeholder, and was released: {what.reason}."
    status, ended = (pod.phase, f"ended as {pod.phase}") if pod.finished else ("Deleted", "was deleted")
    summary = f"It {ended} on {pod.node}." if pod.node else f"It {ended} before it had a node."
    if is_ignored(pod):
        return status, f"{summary} It was ignored, as its annotation asked."
    if not is_ours(pod, scheduler.world.config):
        return status, f"{summary} It named the scheduler {pod.spec.scheduler_name}."
    last = next((what for what in happened if isinstance(what, Unschedulable)), None)
    return status, f"{summary} It last waited because: {last.message}" if last and not pod.node else summary


def _diagnosis(scheduler: Scheduler, state: PodState, stand: str) -> Diagnosis | None:
    if stand in (stands.GATED, stands.HELD):
        return None
    if stand != stands.GANG:
        return diagnose(scheduler.world, state.pod)
    placeholders = scheduler.workloads.states(scheduler.workloads.of_pod[state.pod.uid].placeholders)
    unplaced = [other.pod for other in placeholders if not (other.node or other.held_node or other.leaving)]
    stuck = next((pod for pod in unplaced if not scheduler.world.fit(pod).feasible().any()), None)
    return None if stuck is None else diagnose(scheduler.world, stuck)


def _hold(scheduler: Scheduler, state: PodState) -> Hold:
    others = scheduler.world.pods_on(state.held_node)
    return Hold(state.held_node, [other.pod.key for other in others if other.leaving])


def _eviction(happened: list[Sighting | Record], uid: str, start_ms: int) -> Eviction | None:
    for what in happened:
        if not isinstance(what, Evict | EvictionAdvice) or what.uid != uid:
            continue
        advised = isinstance(what, EvictionAdvice)
        reason = what.reason if isinstance(what, Evict) else NODE_PRESSURE
        by = getattr(what, "preemptor", "") or _EVICTED_BY.get(reason, "the autoscaler")
        at = (what.at_ms - start_ms) / 1000
        return Eviction(at, by, reason, what.node, what.message or reason, advised, what.signal, what.ranking)
    return None


def _autoscaler(happened: list[Sighting | Record], scheduler: Scheduler, stand: str) -> str:
    if AUTOSCALER not in scheduler.world.config.deciders:
        return (
            "No node is bought for it: the configuration has no node groups."
            if stand == stands.NO_NODE
            else ""
        )
    if stand == stands.QUOTA:
        return "No node is bought for a pod that waits for quota."
    verdicts = [what for what in happened if isinstance(what, ScaleVerdict)]
    if stand not in _WAITING:
        # Once the wait is over, what matters is whether a node was bought.
        verdicts.sort(key=lambda verdict: verdict.reason != BOUGHT)
    if verdicts:
        return sentence(verdicts[0].message)
    return "The autoscaler has not yet looked at it." if stand == stands.NO_NODE else ""


def _notes(story: Story, state: PodState | None, scheduler: Scheduler) -> Iterator[str]:
    yield from warnings(story.pod)
    if story.pod.disruption == BY_KUBELET:
        yield "The kubelet evicted it, and not Berth."
    if state and state.node and scheduler.world.cluster.nodes.node(state.node) is None:
        yield f"The node {state.node} does not exist."
    if state and not state.node and scheduler.world.producers.awaited:
        awaited = describe_awaited(scheduler.world.producers.awaited_kinds())
        yield f"The scheduler decides nothing until {awaited}."
    if story.left_out:
        yield f"The history leaves out {counted(story.left_out, 'line')} from its middle."


def _quota_notes(workload: Workload, state: PodState) -> Iterator[str]:
    """What each limit would have to be for the pod to start now."""
    if workload.queue is None or state.held_node:
        return
    demand = demand_of([state])
    for queue in workload.queue.lineage:
        path, holder, most_running = queue.spec.path, queue.spec.holder, queue.spec.max_applications
        who, whose = (f"In queue {path}, {holder}", "their") if holder else (f"Queue {path}", "its")
        for resource, most in queue.spec.max.items():
            used, asked = queue.used.get(resource, 0), demand.get(resource, 0)
            if asked and used + asked > most:
                yield (
                    f"{who} uses {quantity(resource, used)} of {whose} {amount_of(resource, most)}. "
                    f"A maximum of {quantity(resource, used + asked)} would admit this pod."
                )
        if workload.starts and 0 < most_running <= queue.running:
            yield f"{who} runs {counted(queue.running, 'application')}, and may run {most_running}."
