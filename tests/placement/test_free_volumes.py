"""The index of free volumes against a plain search, as volumes and promises come and go."""

from random import Random

import pytest
from msgspec.structs import replace

from berth.model.base import Map
from berth.model.nodes import Node
from berth.model.pods import ClaimUse, Pod, PodSpec
from berth.model.selectors import NodeTerm, Requirement, Selector
from berth.model.storage import NO_PROVISIONER, Claim, StorageClass, Volume
from berth.placement.cluster import Cluster
from berth.placement.fit import Fitter
from berth.placement.hosts import SETTLED, Occupant

NODES = "abc"


def random_volume(random):
    name, reach = f"v{random.randrange(12)}", tuple(random.sample(NODES, random.randint(1, 3)))
    return Volume(
        name,
        name,
        storage_class=random.choice(("fast", "fast", "fast", "slow")),
        size=random.randint(1, 4),
        available=random.random() < 0.9,
        node_affinity=(NodeTerm((Requirement("name", "In", reach),)),),
    )


def local_cluster():
    cluster = Cluster()
    for name in NODES:
        cluster.set_node(name, Node(name, name, Map({"pods": 99}), labels=Map({"name": name})))
    cluster.set_storage(StorageClass("fast", "fast", NO_PROVISIONER, wait_for_consumer=True), True)
    return cluster


def plainly(cluster, claims, node):
    taken = {binding.volume for occupant in cluster.occupants.values() for binding in occupant.volumes}
    volumes, chosen = sorted(cluster.storage.volumes.values(), key=lambda v: (v.size, v.name)), []
    for claim in sorted(claims, key=lambda claim: claim.size):
        free = (v for v in volumes if v.available and v.name not in {*taken, *chosen})
        selected = (v for v in free if claim.selector is None or claim.selector.matches(v.labels))
        near = (v for v in selected if node in v.node_affinity[0].expressions[0].values)
        chosen.append(
            next((v.name for v in near if v.storage_class == "fast" and v.size >= claim.size), None)
        )
    return None if None in chosen else chosen


@pytest.mark.parametrize("seed", range(5))
def test_each_claim_gets_the_smallest_volume_that_is_free_and_in_reach(seed):
    random, cluster, fitted = Random(seed), local_cluster(), 0
    fitter = Fitter(cluster)
    for step in range(150):
        if random.random() < 0.3:
            cluster.set_storage(random_volume(random), True)
        if cluster.storage.volumes and random.random() < 0.05:
            cluster.set_storage(random.choice(list(cluster.storage.volumes.values())), False)
        if cluster.occupants and random.random() < 0.3:
            cluster.remove(random.choice(list(cluster.occupants)))
        names = [f"c{step}-{index}" for index in range(random.randint(1, 3))]
        claims = [Claim(n, "default", n, storage_class="fast", size=random.randint(1, 3)) for n in names]
        for claim in claims:
            cluster.set_storage(claim, True)
        pod = Pod(f"p{step}", f"p{step}", spec=PodSpec(claims=tuple(map(ClaimUse, names))))
        fit, node = fitter(pod), random.choice(NODES)
        volumes = fit.volumes(node) if fit.admits(node) else None
        assert (volumes and [binding.volume for binding in volumes]) == plainly(cluster, claims, node)
        if volumes:
            fitted += 1
            cluster.set_occupant(pod.uid, Occupant(pod, node, Map(), SETTLED, volumes))
    assert fitted > 10


@pytest.mark.parametrize("seed", range(5))
def test_claims_with_different_selectors_never_get_one_volume(seed):
    random, cluster, fitted = Random(seed), local_cluster(), 0
    fitter = Fitter(cluster)
    selectors = [None, *(Selector((Requirement("tier", "In", tuple(some)),)) for some in ("1", "12", "23"))]
    for step in range(100):
        for _ in range(3):
            cluster.set_storage(
                replace(random_volume(random), labels=Map({"tier": random.choice("123")})), True
            )
        names = [f"c{step}-{index}" for index in range(random.randint(2, 5))]
        claims = [
            Claim(n, "default", n, storage_class="fast", size=random.randint(1, 2), selector=selector)
            for n, selector in zip(names, random.choices(selectors, k=len(names)), strict=True)
        ]
        for claim in claims:
            cluster.set_storage(claim, True)
        fit = fitter(Pod("p", "p", spec=PodSpec(claims=tuple(map(ClaimUse, names)))))
        for node in NODES:
            volumes = fit.volumes(node) if fit.admits(node) else None
            assert (volumes and [binding.volume for binding in volumes]) == plainly(cluster, claims, node)
            fitted += bool(volumes)
    assert fitted > 30
