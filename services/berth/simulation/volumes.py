"""The simulated volume controller and provisioners, which settle a pod's claims before it is bound."""

from msgspec.structs import replace

from berth.model.commands import Bind
from berth.model.events import REFUSED
from berth.model.nodes import HOSTNAME_LABEL, ZONE_LABEL, Node
from berth.model.objects import key_of, object_key
from berth.model.selectors import NodeTerm, Requirement
from berth.model.storage import Claim, StorageClass, Volume
from berth.policy.command_rules import check_claim, check_volume
from berth.policy.refusal import RefusalError
from berth.simulation.identities import derive_uid
from berth.simulation.store import Store


def settle_claims(store: Store, bind: Bind) -> None:
    """Settles all of them, or refuses and changes nothing."""
    pairs = []
    for binding in bind.volumes:
        found = store.find(Claim, object_key(bind.namespace, binding.claim))
        claim = check_claim(bind, binding, found if found and found.uid == binding.claim_uid else None)
        if claim.bound:
            continue
        if binding.volume:
            named = store.find(Volume, binding.volume)
            volume = check_volume(
                binding, claim, named if named and named.uid == binding.volume_uid else None
            )
            pairs.append((claim, volume))
        else:
            pairs.append((replace(claim, selected_node=bind.node), _provision(store, claim, bind)))
    for claim, volume in pairs:
        store.put(replace(volume, claim=key_of(claim), claim_uid=claim.uid, available=False))
        store.put(replace(claim, volume=volume.name, bound=True))


def _provision(store: Store, claim: Claim, bind: Bind) -> Volume:
    storage_class, node = store.find(StorageClass, claim.storage_class), store.find(Node, bind.node)
    if storage_class is None or not storage_class.provisioner or node is None:
        raise RefusalError(REFUSED, f"no volume can be provisioned for claim {claim.name} on {bind.node}")
    name = f"pvc-{claim.uid}"
    return Volume(
        name=name,
        uid=derive_uid("PersistentVolume", name),
        storage_class=claim.storage_class,
        size=claim.size,
        access_modes=claim.access_modes,
        volume_mode=claim.volume_mode,
        attributes_class=claim.attributes_class,
        node_affinity=_reach(storage_class, claim, node),
        driver=storage_class.provisioner,
        handle=name,
    )


def _reach(storage_class: StorageClass, claim: Claim, node: Node) -> tuple[NodeTerm, ...] | None:
    """A real driver knows its topology. Here it is the class's keys, else the zone, else the node."""
    if any(mode.endswith("Many") for mode in claim.access_modes):
        return storage_class.allowed_topologies or None
    keys = [test.key for term in storage_class.allowed_topologies for test in term.expressions]
    keys = keys or [ZONE_LABEL if ZONE_LABEL in node.labels else HOSTNAME_LABEL]
    tests = [Requirement(key, "In", (node.labels[key],)) for key in dict.fromkeys(keys) if key in node.labels]
    return (NodeTerm(tuple(tests)),) if tests else None
