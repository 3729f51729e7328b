"""Checks a cluster as the API server has it. It uses none of Berth's own arithmetic, on purpose."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from benchmarks.harness.workloads import ZONE, by_gang
from berth.kube.calls import Json, dig
from berth.localstack.api import Api

_THOUSANDTHS = {"m": 1, "": 1000, "k": 10**6} | {
    f"{unit}i": 1000 << 10 * n for n, unit in enumerate("KMGT", 1)
}


class Audit(NamedTuple):
    bound: int
    pending: int
    # Placements that are wrong at any moment.
    violations: list[str]
    # Pods that wait although a node has room, or without saying why.
    neglected: list[str]

    @property
    def problems(self) -> list[str]:
        return self.violations + self.neglected


def _amounts(quantities: dict[str, str]) -> Counter[str]:
    parsed = {name: re.split(r"(?<=\d)(?!\d)", text) for name, text in quantities.items()}
    return Counter({name: int(digits) * _THOUSANDTHS[unit] for name, (digits, unit) in parsed.items()})


def _requests(pod: Json) -> Counter[str]:
    return _amounts({"pods": "1", **pod["spec"]["containers"][0]["resources"]["requests"]})


def audit(api: Api, gangs: bool = True) -> Audit:
    """Without `gangs`, their members are judged as lone pods."""
    pods, claims = api.list("Pod"), api.list("ResourceClaim")
    found = audit_objects(api.list("Node"), pods, gangs)
    return found._replace(
        violations=found.violations + double_bookings(claims) + without_devices(pods, claims)
    )


def _devices(claim: Json) -> list[tuple[str, str]]:
    results = dig(claim, "status", "allocation", "devices", "results") or ()
    return [(result["pool"], result["device"]) for result in results]


def double_bookings(claims: Iterable[Json]) -> list[str]:
    """In these workloads no device can be shared."""
    holders = Counter(device for claim in claims for device in _devices(claim))
    return [f"{name} of {pool} is in {count} claims" for (pool, name), count in holders.items() if count > 1]


def without_devices(pods: list[Json], claims: list[Json]) -> list[str]:
    """In these workloads each node has a pool of its own name."""
    pools: dict[str, list[set[str]]] = {}
    for claim in claims:
        for user in dig(claim, "status", "reservedFor") or ():
            pools.setdefault(user["uid"], []).append({pool for pool, _ in _devices(claim)})
    return [
        f"{pod['metadata']['name']} lacks its devices on {node}"
        for pod in pods
        if (node := pod["spec"].get("nodeName")) and (entries := pod["spec"].get("resourceClaims"))
        if pools.get(pod["metadata"]["uid"]) != [{node}] * len(entries)
    ]


def audit_objects(nodes: list[Json], pods: list[Json], gangs: bool = True) -> Audit:
    free = {node["metadata"]["name"]: _amounts(node["status"]["allocatable"]) for node in nodes}
    bound = [pod for pod in pods if "nodeName" in pod["spec"]]
    pending = [pod for pod in pods if "nodeName" not in pod["spec"]]
    for pod in bound:
        free.setdefault(pod["spec"]["nodeName"], Counter()).subtract(_requests(pod))
    violations = [
        f"{node} is overcommitted in {name}" for node, room in free.items() for name in room if room[name] < 0
    ]
    violations += _crowding(nodes, bound)
    sizes = {}
    for name, members in by_gang(pods if gangs else ()).items():
        sizes |= {member["metadata"]["name"]: len(members) for member in members}
        if 0 < (count := sum("nodeName" in member["spec"] for member in members)) < len(members):
            violations.append(f"{name} has {count} of its {len(members)} pods bound")
    return Audit(len(bound), len(pending), violations, _neglected(pending, free, sizes))


def _crowding(nodes: list[Json], bound: list[Json]) -> list[str]:
    """In these workloads, pods that have a rule all have the same one, about each other."""
    repelling = Counter(pod["spec"]["nodeName"] for pod in bound if "affinity" in pod["spec"])
    found = [
        f"{node} has {count} pods that repel each other" for node, count in repelling.items() if count > 1
    ]
    if spreading := [pod["spec"] for pod in bound if "topologySpreadConstraints" in pod["spec"]]:
        zone_of = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in nodes}
        by_zone = Counter(dict.fromkeys(zone_of.values(), 0))
        by_zone.update(zone_of[spec["nodeName"]] for spec in spreading)
        skew = max(by_zone.values()) - min(by_zone.values())
        if skew > spreading[0]["topologySpreadConstraints"][0]["maxSkew"]:
            found.append(f"the zones have a skew of {skew}")
    return found


def _neglected(pending: list[Json], free: dict[str, Counter[str]], sizes: dict[str, int]) -> list[str]:
    """`sizes` has, for each member of a gang, how many like pods must fit together."""
    found = []
    room_for: dict[tuple[tuple[str, int], ...], list[str]] = {}
    for pod in pending:
        name, needs = pod["metadata"]["name"], tuple(_requests(pod).items())
        if needs not in room_for:
            places = {
                node: min(room[key] // need for key, need in needs if need) for node, room in free.items()
            }
            room_for[needs] = [node for node, count in places.items() for _ in range(count)]
        if len(room_for[needs]) >= sizes.get(name, 1):
            found.append(f"{name} is pending but fits on {room_for[needs][0]}")
        elif not any(item["reason"] == "Unschedulable" for item in pod["status"].get("conditions", ())):
            found.append(f"{name} is pending with no condition")
    return found
