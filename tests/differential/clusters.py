"""Seeded random clusters, made on a real API server: running pods, and pending ones to judge."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

from tests.differential.storage import (
    BETA_ZONE,
    HOSTNAME,
    RARE_CLAIMS,
    WAITING_CLASSES,
    ZONE,
    ZONES,
    Storage,
    among,
    manifest,
)
from tests.support.live_manifests import node, pod

NODES, RUNNING, PROBES_PER_FEATURE = 12, 45, 9
NAMESPACES = {"red": {"team": "red"}, "blue": {"team": "blue"}}
APPS = ("web", "db", "cache")
REQUIRED, PREFERRED = (f"{word}DuringSchedulingIgnoredDuringExecution" for word in ("required", "preferred"))
TAINT = "dedicated"


class RandomCluster:
    def __init__(self, seed):
        self.random = Random(seed)
        self.pick = self.random.choice
        self.names = [f"n{index:02}" for index in range(NODES)]
        self.storage = Storage(self.random, self.names)
        self.chance = self.storage.chance

    def create(self, api):
        sandbox = manifest(
            "RuntimeClass", "sandbox", handler="sandbox", overhead={"podFixed": {"cpu": "700m"}}
        )
        spaces = [manifest("Namespace", name, {"labels": labels}) for name, labels in NAMESPACES.items()]
        _create_all(api, [sandbox, *spaces, *map(self._node, self.names), *self.storage.objects])
        running = [self._running(f"running-{index}") for index in range(RUNNING)]
        probes = [self._probe(feature, index) for feature in FEATURES for index in range(PROBES_PER_FEATURE)]
        for claim in RARE_CLAIMS:
            probes.append(pod(claim, scheduler="default-scheduler"))
            _claims(probes[-1], [claim])
        stored = _create_all(api, running + probes)
        _create_all(api, [claim for item in stored for claim in self._ephemeral_claims(item)])
        for item in self.random.sample(running, 4):
            api.delete("Pod", item["metadata"]["name"], item["metadata"]["namespace"], grace=600)
        api.delete("PersistentVolumeClaim", self.storage.bound[-1])
        api.delete("PersistentVolume", "free-1")

    def _node(self, name):
        labels = {"disk": self.pick(("ssd", "hdd")), "size": str(self.random.randint(1, 9))}
        if self.chance(0.9):
            labels[ZONE if self.chance(0.9) else BETA_ZONE] = self.pick(ZONES)
        if self.chance(0.8):
            labels["rack"] = self.pick("1234")
        effect = self.pick(("NoSchedule", "NoExecute", "PreferNoSchedule"))
        taints = [{"key": TAINT, "value": self.pick("xy"), "effect": effect}] if self.chance(0.25) else []
        cpu = str(self.pick((3, 4, 6)))
        return node(name, cpu, labels=labels, taints=taints, unschedulable=self.chance(0.08))

    def _pod(self, name, namespace):
        labels = {"app": self.pick(APPS), "rev": self.pick("12")}
        return pod(name, "100m", namespace=namespace, scheduler="default-scheduler", labels=labels)

    def _running(self, name):
        item = self._pod(name, self.pick(("default",) * 4 + tuple(NAMESPACES)))
        item["spec"]["nodeName"] = self.pick(self.names)
        odds = {anti_affinity: 0.06, host_network: 0.15, host_ports: 0.15, disks: 0.3, bound_claims: 0.35}
        for feature, probability in odds.items():
            if self.chance(probability) and (feature is not bound_claims or _in_default(item)):
                feature(self, item)
        if self.chance(0.1):
            self.pick((pod_level, sidecars))(self, item, most=900)
        elif self.chance(0.3):
            item["status"] = self._resized(item["spec"]["containers"][0])
        elif self.chance(0.1):
            item["status"] = {"phase": self.pick(("Succeeded", "Failed"))}
        return item

    def _resized(self, container):
        asked, allocated, actual = ({"cpu": f"{self.pick((100, 600, 1500))}m"} for _ in range(3))
        container["resources"] = {"requests": asked}
        state = {
            "name": container["name"],
            "allocatedResources": allocated,
            "resources": {"requests": actual},
        }
        reason = self.pick(("Infeasible", "Deferred"))
        conditions = [{"type": "PodResizePending", "status": "True", "reason": reason}]
        return {"phase": "Running", "containerStatuses": [state], "conditions": conditions}

    def _probe(self, feature, index):
        namespace = (
            "default" if feature in VOLUME_FEATURES or self.chance(0.8) else self.pick(tuple(NAMESPACES))
        )
        item = self._pod(f"{feature.__name__.replace('_', '-')}-{index}", namespace)
        feature(self, item)
        for extra in (tolerations, node_selection, spread):
            if extra is not feature and self.chance(0.15):
                extra(self, item)
        return item

    def _ephemeral_claims(self, item):
        """As the controller would make them, but some are missing and some belong to another pod."""
        name, uid = item["metadata"]["name"], item["metadata"]["uid"]
        for volume in item["spec"].get("volumes", ()):
            if "ephemeral" in volume and self.chance(0.9):
                owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "controller": True}
                metadata = {"ownerReferences": [owner | {"uid": uid if self.chance(0.8) else "another"}]}
                spec = volume["ephemeral"]["volumeClaimTemplate"]["spec"]
                yield manifest("PersistentVolumeClaim", f"{name}-{volume['name']}", metadata, spec=spec)

    def selector(self):
        app = self.pick(APPS)
        unlike = {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [app]}]}
        return self.pick((*[{"matchLabels": {"app": app}}] * 8, unlike, {}, None))

    def term(self, keys=(HOSTNAME, HOSTNAME, ZONE, "rack")):
        term = {"topologyKey": self.pick(keys), "labelSelector": self.selector()}
        if self.chance(0.3):
            term["namespaceSelector"] = self.pick(
                ({}, *({"matchLabels": labels} for labels in NAMESPACES.values()))
            )
        if self.chance(0.2):
            term["namespaces"] = [self.pick(("default", *NAMESPACES))]
        if term["labelSelector"] is not None and self.chance(0.35):
            term[self.pick(("matchLabelKeys", "mismatchLabelKeys"))] = ["rev", "absent"]
        return term

    def few(self, most=2):
        return range(self.random.randint(1, most))


def _create_all(api, manifests):
    def create(item):
        stored, metadata = api.create(item), item["metadata"]
        if "status" in item and item["kind"] != "Node":
            namespace = metadata.get("namespace", "default")
            api.patch(item["kind"], metadata["name"], {"status": item["status"]}, namespace, "status")
        return stored

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(create, manifests))


def _in_default(item):
    return item["metadata"]["namespace"] == "default"


def _affinity(item, kind):
    return item["spec"].setdefault("affinity", {}).setdefault(kind, {})


def _mount(item, sources):
    volumes = item["spec"].setdefault("volumes", [])
    volumes += [{"name": f"v{len(volumes) + index}", **source} for index, source in enumerate(sources)]


def _claims(item, names):
    _mount(item, [{"persistentVolumeClaim": {"claimName": name}} for name in names])


def _container(name, cpu, **fields):
    return {"name": name, "image": "pause", "resources": {"requests": {"cpu": f"{cpu}m"}}, **fields}


def size(cluster, item):
    item["spec"]["containers"][0]["resources"] = {"limits": {"cpu": f"{cluster.random.randint(5, 50)}00m"}}


def sidecars(cluster, item, most=2500):
    policies = [{"restartPolicy": "Always"} if cluster.chance(0.5) else {} for _ in cluster.few(3)]
    item["spec"]["initContainers"] = [
        _container(f"init-{index}", cluster.random.randint(100, most), **policy)
        for index, policy in enumerate(policies)
    ]


def pod_level(cluster, item, most=4000):
    item["spec"]["resources"] = {
        cluster.pick(("requests", "limits")): {"cpu": f"{cluster.random.randint(200, most)}m"}
    }
    if cluster.chance(0.6):
        item["spec"]["runtimeClassName"] = "sandbox"


def tolerations(cluster, item):
    choices = (
        {"operator": "Exists"},
        {"key": TAINT, "operator": "Exists", "effect": "NoSchedule"},
        {"key": TAINT, "value": "x"},
        {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
    )
    item["spec"]["tolerations"] = [cluster.pick(choices)]


def node_selection(cluster, item):
    choices = (
        {"matchExpressions": [among("disk", "ssd")]},
        {"matchExpressions": [{"key": ZONE, "operator": "NotIn", "values": [cluster.pick(ZONES)]}]},
        {"matchExpressions": [{"key": "size", "operator": cluster.pick(("Gt", "Lt")), "values": ["5"]}]},
        {"matchExpressions": [{"key": "rack", "operator": cluster.pick(("Exists", "DoesNotExist"))}]},
        {"matchFields": [among("metadata.name", cluster.pick(cluster.names))]},
    )
    _affinity(item, "nodeAffinity")[REQUIRED] = {
        "nodeSelectorTerms": [cluster.pick(choices) for _ in cluster.few()]
    }


def host_ports(cluster, item):
    port = {
        "containerPort": 1,
        "hostPort": cluster.pick((80, 443)),
        "protocol": cluster.pick(("TCP", "TCP", "UDP")),
    }
    port["hostIP"] = cluster.pick(("", "192.0.2.1", "192.0.2.2"))
    if not item["spec"].get("hostNetwork"):
        item["spec"]["containers"][0]["ports"] = [port]


def host_network(cluster, item):
    spec, ports = item["spec"], [{"containerPort": cluster.pick((80, 443))}]
    spec["hostNetwork"] = True
    if cluster.chance(0.6):
        spec["containers"][0]["ports"] = ports
    else:
        spec["initContainers"] = [
            _container("init", 0, ports=ports, restartPolicy=cluster.pick(("Always", None)))
        ]


def affinity(cluster, item):
    _affinity(item, "podAffinity")[REQUIRED] = [cluster.term() for _ in cluster.few()]


def anti_affinity(cluster, item):
    _affinity(item, "podAntiAffinity")[REQUIRED] = [cluster.term() for _ in cluster.few()]


def first_pod(cluster, item):
    """No running pod has a clan, so only the pod itself can match."""
    item["metadata"]["labels"]["clan"] = "own" if cluster.chance(0.8) else "other"
    selector = {"matchExpressions": [among("clan", "own")]}
    terms = [cluster.term() | {"labelSelector": selector}, *([cluster.term()] if cluster.chance(0.3) else [])]
    _affinity(item, "podAffinity")[REQUIRED] = terms


def spread(cluster, item, when="DoNotSchedule"):
    constraints = item["spec"].setdefault("topologySpreadConstraints", [])
    for key in cluster.random.sample((ZONE, "rack", HOSTNAME), len(cluster.few())):
        constraint = {"topologyKey": key, "whenUnsatisfiable": when, "labelSelector": cluster.selector()}
        constraint["maxSkew"] = cluster.pick((1, 1, 2))
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            constraint[policy] = cluster.pick(("Honor", "Ignore", None))
        if constraint["labelSelector"] is not None and cluster.chance(0.3):
            constraint["matchLabelKeys"] = ["rev"]
        if all((other["topologyKey"], other["whenUnsatisfiable"]) != (key, when) for other in constraints):
            constraints.append(constraint)


def spread_policies(cluster, item):
    spread(cluster, item)
    node_selection(cluster, item)


def min_domains(cluster, item):
    spread(cluster, item)
    for constraint in item["spec"]["topologySpreadConstraints"]:
        constraint.update(minDomains=cluster.pick((2, 3, 4, 5, 13)), maxSkew=cluster.pick((1, 2, 3)))


def soft(cluster, item):
    spread(cluster, item, "ScheduleAnyway")
    for kind in ("podAffinity", "podAntiAffinity"):
        _affinity(item, kind)[PREFERRED] = [{"weight": 100, "podAffinityTerm": cluster.term()}]
    preference = {"matchExpressions": [among("disk", "ssd")]}
    _affinity(item, "nodeAffinity")[PREFERRED] = [{"weight": 100, "preference": preference}]


def gates(cluster, item):
    item["spec"]["schedulingGates"] = [{"name": f"example.com/gate-{index}"} for index in cluster.few()]


def bound_claims(cluster, item):
    _claims(item, [cluster.pick(cluster.storage.bound) for _ in cluster.few()])


def waiting_claim(cluster, item):
    _claims(item, [cluster.pick(cluster.storage.waiting)])


def many_claims(cluster, item):
    storage = cluster.storage
    _claims(
        item,
        cluster.random.sample(storage.waiting, 2)
        + cluster.random.sample(storage.bound, cluster.pick((0, 1))),
    )


def broken_claim(cluster, item):
    _claims(item, [cluster.pick(cluster.storage.broken)])


def ephemeral(cluster, item):
    specs = [cluster.storage.claim_spec(cluster.pick(WAITING_CLASSES)) for _ in cluster.few()]
    _mount(item, [{"ephemeral": {"volumeClaimTemplate": {"spec": spec}}} for spec in specs])


def disks(cluster, item):
    _mount(item, [cluster.storage.disk() for _ in cluster.few()])


VOLUME_FEATURES = (bound_claims, waiting_claim, many_claims, broken_claim, ephemeral, disks)
FEATURES = (
    *(size, sidecars, pod_level, tolerations, node_selection, host_ports, host_network, soft, gates),
    *(affinity, anti_affinity, first_pod, spread, spread_policies, min_domains),
    *VOLUME_FEATURES,
)
