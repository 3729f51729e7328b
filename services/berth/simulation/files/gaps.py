"""Says what an input needs but lacks, since the result would otherwise mislead."""

from collections.abc import Iterator, Sequence

from berth.config.settings import Config
from berth.model.events import Event, NodeSeen, ObjectSeen, PodSeen, UsageSampled
from berth.model.objects import KINDS
from berth.model.quantities import PODS
from berth.model.storage import Claim, Volume


def find_gaps(events: Sequence[Event], config: Config) -> Iterator[str]:
    nodes = [event.node for event in events if isinstance(event, NodeSeen)]
    specs = dict.fromkeys(event.pod.spec for event in events if isinstance(event, PodSeen))
    objects = [event.object for event in events if isinstance(event, ObjectSeen)]
    claims = [item for item in objects if isinstance(item, Claim)]
    terms = [term for spec in specs for term in (*spec.affinity, *spec.anti_affinity, *spec.preferred_pods)]
    present = {KINDS[type(item)] for item in objects}
    needs = (
        ("Node", "nodes", "no pod can be placed", not nodes and not config.node_groups),
        ("Pod", "pods", "there is nothing to place", not specs),
        (
            "Namespace",
            "ns",
            "pods select namespaces by label",
            any(term.namespace_selector and term.namespace_selector.requirements for term in terms),
        ),
        ("PersistentVolumeClaim", "pvc", "pods use claims", any(spec.claims for spec in specs)),
        ("PersistentVolume", "pv", "claims are bound to volumes", any(claim.volume for claim in claims)),
        (
            "StorageClass",
            "sc",
            "unbound claims name a class",
            any(claim.storage_class and not claim.volume for claim in claims),
        ),
        (
            "CSINode",
            "csinodes",
            "attach limits are not checked",
            any(isinstance(item, Volume) and item.driver for item in objects),
        ),
    )
    for kind, short_name, consequence, needed in needs:
        if needed and kind not in present:
            yield f"the input has no {kind}: {consequence} (add {short_name} to kubectl get)"
    if slotless := [node.name for node in nodes if PODS not in node.allocatable]:
        yield f"node {slotless[0]} lists no `pods` under status.allocatable, so it takes none"
    if config.eviction is None and any(isinstance(event, UsageSampled) for event in events):
        yield "usage samples evict nothing unless the configuration has `eviction`"
