"""A cluster and its sink in memory: commands go in, and outcomes and watch events come out."""

import json
from functools import partial

from msgspec.structs import replace

from berth.config.settings import Config
from berth.kube.decode.pods import decode_pod
from berth.model.commands import (
    DRAIN_TAINT,
    PREEMPTION,
    Bind,
    Command,
    CreatePlaceholder,
    DeletePlaceholder,
    Evict,
    FailPod,
    PodOrder,
    ScaleGroup,
    TaintNode,
    Unschedulable,
)
from berth.model.events import (
    BOUND_ELSEWHERE,
    BUDGET_REFUSED,
    GONE,
    OUT_OF_SCOPE,
    REFUSED,
    STALE,
    SUPERSEDED,
    Event,
    NodeSeen,
    ObjectGone,
    outcome_of,
)
from berth.model.nodes import Node, Taint
from berth.model.pods import Pod
from berth.policy.ownership import is_placeholder
from berth.simulation.budgets import BudgetRules
from berth.simulation.groups import Groups
from berth.simulation.identities import derive_uid
from berth.simulation.refusal import RefusalError
from berth.simulation.store import Store
from berth.simulation.volumes import settle_claims


class SimulatedCluster:
    """Give it events with `observe` and commands with `submit`, and collect the log's part with `advance`."""

    def __init__(self, config: Config, budget_rules: BudgetRules | None = None) -> None:
        self.store = Store(budget_rules or {})
        self._groups = Groups(self.store, config)
        self._lag_ms = round(1000 * config.simulation.lag_seconds)
        self._nodes_changed = False

    def observe(self, event: Event) -> None:
        self.store.now_ms = max(self.store.now_ms, event.at_ms)
        self.store.observe(event)
        self._nodes_changed |= isinstance(event, NodeSeen) or (
            isinstance(event, ObjectGone) and event.kind == "Node"
        )

    def submit(self, command: Command) -> None:
        """The command is applied once the configured lag has passed."""
        self.store.now_ms = max(self.store.now_ms, command.at_ms)
        if self._lag_ms:
            self.store.after(self._lag_ms, partial(self._answer, command))
        else:
            self._answer(command)

    def advance(self, now_ms: int) -> list[Event]:
        """Does what is due by then, and returns every event since the last call, observed ones included."""
        if self._nodes_changed:
            self._nodes_changed = False
            self._groups.replace_lost()
        return self.store.advance(now_ms)

    def next_due(self) -> int | None:
        """When the next command lands, grace period ends or node comes."""
        return self.store.next_due()

    def _answer(self, command: Command) -> None:
        try:
            self._apply(command)
        except RefusalError as error:
            self.store.publish(outcome_of(command, self.store.now_ms, error.reason, str(error), error.node))
        else:
            self.store.publish(outcome_of(command, self.store.now_ms))

    def _apply(self, command: Command) -> None:
        match command:
            case Bind():
                self._bind(command, self._pod(command))
            case Unschedulable():
                self._mark(command, self._pod(command))
            case CreatePlaceholder():
                self._create_placeholder(command)
            case DeletePlaceholder():
                self._delete_placeholder(command)
            case Evict():
                self._evict(command, self._pod(command))
            case FailPod():
                self.store.put(replace(_unbound(self._pod(command)), phase="Failed"))
            case ScaleGroup():
                self._groups.scale(command)
            case TaintNode():
                self._taint(command)

    def _pod(self, command: PodOrder) -> Pod:
        pod = self.store.pods.get(command.uid)
        if pod is None:
            raise RefusalError(GONE, "no pod has that UID")
        return pod

    def _bind(self, command: Bind, pod: Pod) -> None:
        if pod.node == command.node:
            return
        if _unbound(pod).terminating or pod.finished:
            raise RefusalError(GONE, "the pod is being deleted" if pod.terminating else "the pod has ended")
        if pod.spec.gates:
            raise RefusalError(REFUSED, "the pod has scheduling gates")
        settle_claims(self.store, command)
        started_ms = self.store.now_ms
        self.store.put(
            replace(pod, node=command.node, phase="Running", started_ms=started_ms, nominated_node="")
        )

    def _mark(self, command: Unschedulable, pod: Pod) -> None:
        if pod.node:
            raise RefusalError(SUPERSEDED, "the pod is bound")
        if pod.nominated_node != command.nominated_node:
            self.store.put(replace(pod, nominated_node=command.nominated_node))

    def _create_placeholder(self, command: CreatePlaceholder) -> None:
        pod = decode_pod(json.loads(command.manifest), offline=True)
        if self.store.find(Pod, pod.key) is not None:
            return
        owner_uid = pod.owner.uid if pod.owner else ""
        owner = self.store.pods.get(owner_uid) or self.store.departed.get(owner_uid)
        # Admission would look up the priority class, which is the owner's.
        if owner is not None:
            spec = replace(pod.spec, priority=owner.spec.priority, may_preempt=owner.spec.may_preempt)
            pod = replace(pod, spec=spec)
        pod = replace(pod, uid=derive_uid("Pod", pod.key, command.id), created_ms=self.store.now_ms)
        self.store.put(pod)
        if owner_uid in self.store.departed:
            self.store.remove(pod)

    def _delete_placeholder(self, command: DeletePlaceholder) -> None:
        if pod := self.store.pods.get(command.uid):
            if not is_placeholder(pod):
                raise RefusalError(OUT_OF_SCOPE, "the pod is no placeholder")
            self.store.terminate(pod, pod.spec.grace_seconds)

    def _evict(self, command: Evict, pod: Pod) -> None:
        if 0 < command.expires_ms < self.store.now_ms:
            raise RefusalError(STALE, "the command has expired")
        budgets = self.store.budgets.guarding(pod) if command.respect_budgets else []
        if len(budgets) > 1:
            raise RefusalError(REFUSED, "more than one disruption budget covers the pod")
        if budgets and budgets[0].allowed < 1:
            raise RefusalError(BUDGET_REFUSED, f"the disruption budget {budgets[0].name} allows no eviction")
        grace_seconds = pod.spec.grace_seconds if command.grace_seconds is None else command.grace_seconds
        by_preemption = command.reason == PREEMPTION
        self.store.terminate(
            pod, grace_seconds, "PreemptionByScheduler" if by_preemption else "EvictionByEvictionAPI"
        )

    def _taint(self, command: TaintNode) -> None:
        node = self.store.find(Node, command.node)
        if node is None or node.uid != command.uid:
            raise RefusalError(GONE, "no node has that UID")
        others = tuple(taint for taint in node.taints if taint.key != DRAIN_TAINT)
        self.store.put(replace(node, taints=(*others, Taint(DRAIN_TAINT)) if command.tainted else others))


def _unbound(pod: Pod) -> Pod:
    if pod.node:
        raise RefusalError(BOUND_ELSEWHERE, f"the pod is on {pod.node}", pod.node)
    return pod
