"""What a command does to the object that it finds. The sink and the simulated cluster both ask here.

Each check returns or raises RefusalError. An object that is missing, or has another UID, is given as None.
`command_scope` has the refusals that need no object.
"""

import re
from collections.abc import Sequence
from typing import TypeVar

from berth.config.settings import ANY_SCHEDULER, Config, NodeGroupSettings
from berth.model.commands import (
    DRAIN_TAINT,
    PREEMPTION,
    Bind,
    DeletePlaceholder,
    Evict,
    FailPod,
    PodOrder,
    ScaleGroup,
    TaintNode,
    VolumeBinding,
)
from berth.model.events import BOUND_ELSEWHERE, BUDGET_REFUSED, GONE, OUT_OF_SCOPE, REFUSED, STALE
from berth.model.nodes import Taint
from berth.model.objects import Budget, key_of
from berth.model.pods import Pod
from berth.model.scaling import SCALE_UP
from berth.model.storage import Claim, Volume
from berth.policy.ownership import is_placeholder
from berth.policy.refusal import RefusalError

BY_EVICTION_API = "EvictionByEvictionAPI"
BY_PREEMPTION = "PreemptionByScheduler"
# The API server's own words, by which the sink tells this refusal from a fault.
SEVERAL_BUDGETS = "more than one PodDisruptionBudget"

T = TypeVar("T")


def existing(found: T | None, what: str) -> T:
    if found is None:
        raise RefusalError(GONE, f"the {what} no longer exists", proven=True)
    return found


def needs_write(command: PodOrder, pod: Pod, config: Config, now_ms: int) -> bool:
    """False if the pod is already as the command wants it, which counts as applied."""
    match command:
        case Bind(node=node):
            if pod.node == node:
                return False
            _check_unbound(pod)
            if pod.terminating:
                raise RefusalError(GONE, "the pod is being deleted", proven=True)
            if pod.spec.gates:
                raise RefusalError(REFUSED, "the pod has scheduling gates")
        case Evict():
            if pod.terminating:
                return False
            check_fresh(command, now_ms)
        case DeletePlaceholder():
            if not is_placeholder(pod):
                raise RefusalError(OUT_OF_SCOPE, "the pod is not a placeholder", proven=True)
        case FailPod():
            _check_unbound(pod)
            if not {ANY_SCHEDULER, pod.spec.scheduler_name}.intersection(config.scheduler_names):
                raise RefusalError(OUT_OF_SCOPE, "the pod belongs to another scheduler", proven=True)
            return pod.phase != "Failed"
        case _:
            _check_unbound(pod)
    return True


def _check_unbound(pod: Pod) -> None:
    if pod.node:
        raise RefusalError(BOUND_ELSEWHERE, f"the pod is already on {pod.node}", pod.node, proven=True)


def check_group_is_ours(scheduler_name: str, config: Config) -> None:
    """`scheduler_name` is the one that the group is marked with, if any."""
    if scheduler_name and not {ANY_SCHEDULER, scheduler_name}.intersection(config.scheduler_names):
        raise RefusalError(OUT_OF_SCOPE, "the group belongs to another scheduler", proven=True)


def has_expired(command: Evict, now_ms: int) -> bool:
    return 0 < command.expires_ms < now_ms


def check_fresh(command: Evict, now_ms: int) -> None:
    if has_expired(command, now_ms):
        raise RefusalError(STALE, "the eviction expired before it could be applied")


def check_budgets(guarding: Sequence[Budget]) -> None:
    """The Eviction API's rule. On a live cluster the API server applies it, and the sink reads its answer."""
    if len(guarding) > 1:
        raise RefusalError(BUDGET_REFUSED, f"the pod has {SEVERAL_BUDGETS}")
    if guarding and guarding[0].allowed < 1:
        raise RefusalError(BUDGET_REFUSED, f"the disruption budget {guarding[0].name} allows no eviction")


def grace_seconds(command: Evict | DeletePlaceholder) -> int | None:
    """None leaves the pod its own grace period."""
    return command.grace_seconds if isinstance(command, Evict) else 0


def disruption_reason(command: Evict) -> str:
    """The reason of the victim's DisruptionTarget condition. Jobs' failure policies go by that condition."""
    if command.respect_budgets:
        return BY_EVICTION_API
    return BY_PREEMPTION if command.reason == PREEMPTION else "DeletionByBerth"


def check_claim(command: Bind, binding: VolumeBinding, claim: Claim | None) -> Claim:
    if claim is None or claim.terminating:
        raise RefusalError(REFUSED, f"claim {binding.claim} has been deleted")
    as_planned = claim.volume == binding.volume if binding.volume else claim.selected_node == command.node
    # Any other volume was not checked against the node, so the scheduler has to choose again.
    if claim.volume and not as_planned:
        raise RefusalError(REFUSED, f"claim {claim.name} was given volume {claim.volume} meanwhile")
    if not binding.volume and claim.selected_node not in ("", command.node):
        raise RefusalError(REFUSED, f"claim {claim.name} is being provisioned for {claim.selected_node}")
    return claim


def check_volume(binding: VolumeBinding, claim: Claim, volume: Volume | None) -> Volume:
    if volume is None or volume.terminating:
        raise RefusalError(REFUSED, f"volume {binding.volume} has been deleted")
    if volume.claim not in ("", key_of(claim)) or volume.claim_uid not in ("", claim.uid):
        raise RefusalError(REFUSED, f"volume {binding.volume} belongs to claim {volume.claim}")
    return volume


def stamp_after(last: str, command: ScaleGroup | TaintNode) -> str:
    """What a node or group records of its latest command, given what it recorded before."""
    stamp = f"{command.at_ms} {command.id}"
    if _age(last) > _age(stamp):
        raise RefusalError(STALE, f"a newer command has been applied: {last}", proven=True)
    return stamp


def _age(stamp: str) -> list[int]:
    """Time, round and index. Time comes first, since rounds count from 1 again in a log started afresh."""
    return [int(number) for number in re.findall(r"[0-9]{1,19}", stamp)]


def drain_taints(command: TaintNode) -> tuple[Taint, ...]:
    """What takes the place of the node's drain taint."""
    return (Taint(DRAIN_TAINT, str(command.at_ms // 1000)),) if command.tainted else ()


def configured_group(command: ScaleGroup, config: Config) -> NodeGroupSettings:
    for group in config.node_groups:
        if group.name == command.group:
            return group
    raise RefusalError(OUT_OF_SCOPE, "the group is not in nodeGroups", proven=True)


def check_size(command: ScaleGroup, smallest: int, largest: int, present: int) -> None:
    """A group that is outside its limits, as after they were changed, may still move towards them."""
    if command.size < smallest and (command.reason != SCALE_UP or command.size < max(1, present)):
        problem = f"below the minimum of {smallest}"
    elif command.size > largest and command.reason == SCALE_UP:
        problem = f"above the maximum of {largest}"
    else:
        return
    raise RefusalError(OUT_OF_SCOPE, f"size {command.size} is {problem}", proven=True)
