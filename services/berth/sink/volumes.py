"""The writes that give a pod's claims their volumes, and the wait for the controllers that finish the job."""

from berth.kube.calls import CLAIMS, VOLUMES, Call, Json, dig
from berth.model.commands import Bind, VolumeBinding
from berth.model.events import REFUSED, SUPERSEDED
from berth.model.storage import BIND_COMPLETED, SELECTED_NODE
from berth.sink.attempt import Again, Attempt, Finished
from berth.sink.replies import is_terminating, unchanged_since

_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_WAIT_SECONDS = 600


async def settle_volumes(command: Bind, attempt: Attempt) -> None:
    """Returns once every claim is bound as planned."""
    waiting = [binding.claim for binding in command.volumes if not await _settle(command, binding, attempt)]
    if not waiting:
        return
    claims = ", ".join(waiting)
    if attempt.history.overtaken:
        raise Finished(SUPERSEDED, f"a later command came while waiting for claim {claims}")
    if attempt.now_ms() - attempt.history.first_ms > _WAIT_SECONDS * 1000:
        raise Finished(REFUSED, f"claim {claims} got no volume in {_WAIT_SECONDS} s")
    raise Again(f"waiting for the volume of claim {claims}", waiting=True)


async def _settle(command: Bind, binding: VolumeBinding, attempt: Attempt) -> bool:
    claim = await attempt.read(CLAIMS, command.namespace, binding.claim, binding.claim_uid)
    if claim is None or is_terminating(claim):
        raise Finished(REFUSED, f"claim {binding.claim} has been deleted")
    volume = dig(claim, "spec", "volumeName")
    annotations = claim["metadata"].get("annotations") or {}
    if not volume:
        if binding.volume:
            await _reserve_volume(binding, claim, attempt)
        else:
            await _select_node(command, claim, attempt)
        return False
    # Any other volume was not checked against the node, so the scheduler has to choose again.
    if not (volume == binding.volume if binding.volume else annotations.get(SELECTED_NODE) == command.node):
        raise Finished(REFUSED, f"claim {binding.claim} was given volume {volume} meanwhile")
    return BIND_COMPLETED in annotations


async def _reserve_volume(binding: VolumeBinding, claim: Json, attempt: Attempt) -> None:
    volume = await attempt.read(VOLUMES, "", binding.volume, binding.volume_uid)
    if volume is None or is_terminating(volume):
        raise Finished(REFUSED, f"volume {binding.volume} has been deleted")
    ours = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    holder = dig(volume, "spec", "claimRef") or {}
    if any(holder.get(key, value) != value for key, value in ours.items()):
        raise Finished(REFUSED, f"volume {binding.volume} belongs to claim {holder.get('name')}")
    if holder.get("uid"):
        return
    metadata = unchanged_since(volume) | ({} if holder else {"annotations": {_BOUND_BY_CONTROLLER: "yes"}})
    body = {"metadata": metadata, "spec": {"claimRef": {"apiVersion": "v1", "kind": CLAIMS.kind, **ours}}}
    await attempt.write(Call("patch", VOLUMES, name=binding.volume, body=body))


async def _select_node(command: Bind, claim: Json, attempt: Attempt) -> None:
    name = claim["metadata"]["name"]
    selected = dig(claim, "metadata", "annotations", SELECTED_NODE)
    if selected == command.node:
        if name not in attempt.history.annotated_claims:
            attempt.history.annotated_claims += (name,)
        return
    if selected:
        raise Finished(REFUSED, f"claim {name} is being provisioned for {selected}")
    # Taking the annotation off is how a provisioner asks for another node.
    if name in attempt.history.annotated_claims:
        raise Finished(REFUSED, f"provisioning failed for claim {name} on {command.node}")
    body = {"metadata": unchanged_since(claim) | {"annotations": {SELECTED_NODE: command.node}}}
    await attempt.write(Call("patch", CLAIMS, command.namespace, name, body=body))
    attempt.history.annotated_claims += (name,)
