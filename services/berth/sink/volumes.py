"""The writes that give a pod's claims their volumes, and the wait for the controllers that finish the job."""

from berth.kube.calls import CLAIMS, VOLUMES, Call, Json
from berth.model.commands import Bind, VolumeBinding
from berth.model.events import REFUSED, SUPERSEDED
from berth.model.storage import SELECTED_NODE, Claim
from berth.policy.command_rules import check_claim, check_volume
from berth.policy.refusal import RefusalError
from berth.sink.attempt import Again, Attempt
from berth.sink.objects import as_claim, as_volume
from berth.sink.replies import unchanged_since

_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_WAIT_SECONDS = 600


async def settle_volumes(command: Bind, attempt: Attempt) -> None:
    """Returns once every claim is bound as planned."""
    waiting = [binding.claim for binding in command.volumes if not await _settle(command, binding, attempt)]
    if not waiting:
        return
    claims = ", ".join(waiting)
    if attempt.history.overtaken:
        raise RefusalError(SUPERSEDED, f"a later command came while waiting for claim {claims}")
    if attempt.now_ms() - attempt.history.first_ms > _WAIT_SECONDS * 1000:
        raise RefusalError(REFUSED, f"claim {claims} got no volume in {_WAIT_SECONDS} s")
    raise Again(f"waiting for the volume of claim {claims}", waiting=True)


async def _settle(command: Bind, binding: VolumeBinding, attempt: Attempt) -> bool:
    found = await attempt.read(CLAIMS, command.namespace, binding.claim, binding.claim_uid) or {}
    claim = check_claim(
        command, binding, as_claim(found, command.namespace, binding.claim) if found else None
    )
    if claim.volume:
        return claim.bound
    if binding.volume:
        await _reserve_volume(binding, claim, attempt)
    else:
        await _select_node(command, claim, found, attempt)
    return False


async def _reserve_volume(binding: VolumeBinding, claim: Claim, attempt: Attempt) -> None:
    found = await attempt.read(VOLUMES, "", binding.volume, binding.volume_uid) or {}
    volume = check_volume(binding, claim, as_volume(found) if found else None)
    if volume.claim_uid:
        return
    ours = {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}
    metadata = unchanged_since(found) | (
        {} if volume.claim else {"annotations": {_BOUND_BY_CONTROLLER: "yes"}}
    )
    body = {"metadata": metadata, "spec": {"claimRef": {"apiVersion": "v1", "kind": CLAIMS.kind, **ours}}}
    await attempt.write(Call("patch", VOLUMES, name=binding.volume, body=body))


async def _select_node(command: Bind, claim: Claim, found: Json, attempt: Attempt) -> None:
    asked_before = claim.name in attempt.history.annotated_claims
    if not claim.selected_node:
        # Taking the annotation off is how a provisioner asks for another node.
        if asked_before:
            raise RefusalError(REFUSED, f"provisioning failed for claim {claim.name} on {command.node}")
        body = {"metadata": unchanged_since(found) | {"annotations": {SELECTED_NODE: command.node}}}
        await attempt.write(Call("patch", CLAIMS, command.namespace, claim.name, body=body))
    if not asked_before:
        attempt.history.annotated_claims += (claim.name,)
