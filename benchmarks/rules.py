"""Growth with pods' rules and the cluster's objects: `python -m benchmarks.rules`."""

import json

from benchmarks.tenfold import AT_ONCE, command, nodes
from berth.model.storage import BIND_COMPLETED
from tests.scheduler.stories import by_user, gang, queued, queues
from tests.support import devices, groups
from tests.support.manifests import (
    HOST,
    ZONE,
    affinity,
    apart,
    budget,
    container,
    daemon_pod,
    daemon_set,
    event,
    node,
    pod,
    spread,
    term,
    workload,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SMALL = "10m"


def zoned(count, **fields):
    return [node(f"n{at}", "64", "256Gi", labels={ZONE: f"z{at % 3}"}, **fields) for at in range(count)]


def manifest(kind, name, version="v1", labels=None, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels or {}}, **fields}


def arriving(objects, kind="ADDED"):
    """One after another, all within the time before a job gets a reservation."""
    return [event(1 + 50 * at / len(objects), kind, each) for at, each in enumerate(objects)]


def in_turn(*series):
    return sorted((each for one in series for each in one), key=lambda each: each["at"])


def passing(count, **fields):
    """Small pods, each of which comes and goes before the next."""
    pods = [pod(f"passing{at}", SMALL, **fields) for at in range(count)]
    return arriving_and_going(pods)


def arriving_and_going(objects):
    changes = [(kind, each) for each in objects for kind in ("ADDED", "DELETED")]
    return [event(1 + 50 * at / len(changes), *change) for at, change in enumerate(changes)]


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def on_nodes(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": each} for each in terms]}}}


def deployments(n, rule, replicas=3, **fields):
    """Replicas arrive interleaved, as controllers make them. `rule` gives an application's keywords."""
    return [
        pod(f"d{at}-{replica}", SMALL, owner=f"d{at}", **rule(f"d{at}") | fields)
        for replica in range(replicas)
        for at in range(n)
    ]


def together(app):
    return {"labels": {"app": app}, "affinity": affinity(app, ZONE)}


# Deployments with rules of their own.


def own_anti_affinity(n):
    """n Deployments of three keep their replicas on different nodes."""
    return [*zoned(n // 10 + 3), *deployments(n, lambda app: apart(HOST, app))]


def own_affinity(n):
    """n Deployments of three keep their replicas in one zone."""
    return [*zoned(n // 10 + 3), *deployments(n, together)]


def own_spread(n):
    """n Deployments of three spread their replicas over zones."""
    return [*zoned(n // 10 + 3), *deployments(n, lambda app: spread(ZONE, app))]


def default_spread(n):
    """n Deployments of three, given as such and with a Service each, state no rule."""
    story = zoned(n // 10 + 3)
    for at in range(n):
        labels = {"app": f"d{at}"}
        story += [
            manifest("Service", f"d{at}", spec={"selector": labels}),
            workload("Deployment", f"d{at}", pod("p", SMALL, labels=labels), replicas=3),
        ]
    return story


def shared_labels(n):
    """n Deployments whose anti-affinity selects by a label that all have, and by one of their own."""

    def rule(app):
        labels = {"component": "web", "instance": app}
        wanted = {"labelSelector": {"matchLabels": labels}, "topologyKey": HOST}
        return {"labels": labels, "affinity": {"podAntiAffinity": {REQUIRED: [wanted]}}}

    return [*zoned(n // 10 + 3), *deployments(n, rule)]


def own_label_keys(n):
    """n Deployments each avoid pods that have a label key of their own."""

    def rule(app):
        wanted = {"labelSelector": {"matchExpressions": [expression(app, "Exists")]}, "topologyKey": HOST}
        return {"labels": {app: "yes"}, "affinity": {"podAntiAffinity": {REQUIRED: [wanted]}}}

    return [*zoned(n // 10 + 3), *deployments(n, rule)]


def exclusive_tenants(n):
    """n tenants each keep every other tenant off their nodes."""

    def rule(app):
        others = [expression("tenant", "Exists"), expression("tenant", "NotIn", app)]
        wanted = {"labelSelector": {"matchExpressions": others}, "topologyKey": HOST}
        return {"labels": {"tenant": app}, "affinity": {"podAntiAffinity": {REQUIRED: [wanted]}}}

    return [*zoned(n), *deployments(n, rule, replicas=1)]


def waiting_for_affinity(n):
    """n Deployments wait for partners that never come, while n other pods come and go."""
    waiting = deployments(n, lambda app: {"affinity": affinity(f"{app}-cache")}, replicas=1)
    return [*zoned(10), *waiting, *passing(n)]


def partners_arrive(n):
    """n Deployments wait for partners, which come one by one."""
    waiting = deployments(n, lambda app: {"affinity": affinity(f"{app}-cache", ZONE)}, replicas=1)
    partners = [pod(f"cache{at}", SMALL, labels={"app": f"d{at}-cache"}) for at in range(n)]
    return [*zoned(n // 10 + 3), *waiting, *arriving(partners)]


def waiting_for_anti_affinity(n):
    """n Deployments have a replica more than there are zones, while n other pods come and go."""
    return [*zoned(n // 10 + 3), *deployments(n, lambda app: apart(ZONE, app), replicas=4), *passing(n)]


def waiting_for_spread(n):
    """n Deployments want more zones than there are, while n other pods come and go."""
    waiting = deployments(n, lambda app: spread(ZONE, app, minDomains=4), replicas=4)
    return [*zoned(n // 10 + 3), *waiting, *passing(n)]


def waiting_for_a_zone(n):
    """n Deployments wait to spread to a full zone, where n/2 pods end, while n other pods come and go."""
    full = [node(f"f{at}", "1", labels={ZONE: "full"}) for at in range(n // 2 + 20)]
    running = [pod(f"r{at}", node=f"f{at}") for at in range(len(full))]
    waiting = deployments(n, lambda app: spread(ZONE, app), replicas=4, containers=[container(cpu="1")])
    comings = in_turn(arriving(running[: n // 2], "DELETED"), passing(n, nodeSelector={ZONE: "z0"}))
    return [*zoned(3 * (n // 20 + 1)), *full, *running, *waiting, *comings]


def waiting_above_others(n):
    """The same as waiting_for_anti_affinity, but the Deployments outrank the other pods."""
    waiting = deployments(n, lambda app: apart(ZONE, app), replicas=4, priority=10)
    return [*zoned(n // 10 + 3), pod("low", SMALL), *waiting, *passing(n)]


def host_ports(n):
    """n pairs of pods each want one port of the only node, while n other pods come and go."""
    story = [node("n0", "1000", pods="100000")]
    for at in range(2 * n):
        story.append(pod(f"p{at}", SMALL))
        story[-1]["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 1024 + at // 2}]
    return [*story, *passing(n)]


# Namespaces.


def namespaces(n):
    """n namespaces come one by one, each with two pods of one chart that keep apart."""
    made = [manifest("Namespace", f"s{at}") for at in range(n)]
    pods = [pod(f"p{at}", SMALL, namespace=f"s{at // 2}", **apart()) for at in range(2 * n)]
    return [*zoned(n // 10 + 3), *in_turn(arriving(made), arriving(pods))]


def namespace_selectors(n):
    """n teams each keep their pods apart in all the namespaces that have the team's label."""
    story = [
        *zoned(n // 10 + 3),
        *(manifest("Namespace", f"s{at}", labels={"team": f"t{at // 2}"}) for at in range(2 * n)),
    ]
    for at in range(2 * n):
        wanted = term("x") | {"namespaceSelector": {"matchLabels": {"team": f"t{at // 2}"}}}
        rule = {"podAntiAffinity": {REQUIRED: [wanted]}}
        story.append(pod(f"p{at}", SMALL, namespace=f"s{at}", labels={"app": "x"}, affinity=rule))
    return story


def namespace_queues(n):
    """n namespaces come one by one, each with a pod and a queue of its own."""
    settings = queues(rules=[{"name": "tag", "value": "namespace", "create": True}])
    made = [manifest("Namespace", f"s{at}") for at in range(n)]
    pods = [pod(f"p{at}", SMALL, namespace=f"s{at}") for at in range(n)]
    return [settings, *zoned(n // 10 + 3), *in_turn(arriving(made), arriving(pods))]


# Nodes.


def node_label_keys(n):
    """n nodes each have a label key of their own, which a pod selects."""
    return [
        *(node(f"n{at}", labels={f"pool{at}": "yes"}) for at in range(n)),
        *(pod(f"p{at}", nodeSelector={f"pool{at}": "yes"}) for at in range(n)),
    ]


def node_exclusions(n):
    """n pods each avoid one of n nodes."""
    return [
        *zoned(n),
        *(pod(f"p{at}", affinity=on_nodes([expression(HOST, "NotIn", f"n{at}")])) for at in range(n)),
    ]


def node_taints(n):
    """n nodes each have a taint of their own, which a pod tolerates."""
    taints = [{"key": "dedicated", "value": f"t{at}", "effect": "NoSchedule"} for at in range(n)]
    return [
        *(node(f"n{at}", taints=[taint]) for at, taint in enumerate(taints)),
        *(pod(f"p{at}", tolerations=[taint]) for at, taint in enumerate(taints)),
    ]


def topology_keys(n):
    """n Deployments each spread over a topology key of their own, which three nodes have."""
    return [
        *(node(f"n{at}", labels={f"d{at // 3}": f"v{at % 3}"}) for at in range(3 * n)),
        *deployments(n, lambda app: spread(app, app)),
    ]


def topology_domains(n):
    """3n replicas spread over n racks."""
    racks = [node(f"n{at}", labels={"rack": f"r{at // 2}"}) for at in range(2 * n)]
    return [*racks, *(pod(f"p{at}", SMALL, **spread("rack")) for at in range(3 * n))]


def extended_resources(n):
    """n nodes each offer a resource of their own, which two pods want."""
    names = [{f"example.com/r{at}": "1"} for at in range(n)]
    return [
        *(node(f"n{at}", resources=name) for at, name in enumerate(names)),
        *(pod(f"p{at}", requests=names[at // 2], limits=names[at // 2]) for at in range(2 * n)),
    ]


def nodes_join(n):
    """n nodes join one by one, and each takes one of n like pods."""
    return [*(pod(f"p{at}", "4") for at in range(n)), *arriving(nodes(n, 4))]


def nodes_join_for_unlike(n):
    """n nodes join one by one, and each takes the one of n waiting pods that selects it."""
    return [*(pod(f"p{at}", nodeSelector={HOST: f"n{at}"}) for at in range(n)), *arriving(nodes(n, 4))]


def nodes_change(n):
    """Each of n nodes gets a label and then leaves, while n pods arrive."""
    changed = [node(f"n{at}", "4", "256Gi", labels={"old": "yes"}) for at in range(n)]
    changes = [
        each | {"type": "MODIFIED"} if each["type"] == "ADDED" else each
        for each in arriving_and_going(changed)
    ]
    pods = [pod(f"p{at}", SMALL, owner="d") for at in range(n)]
    return [*nodes(n + 1, 4), *in_turn(changes, arriving(pods))]


def many_daemon_sets(n):
    """n DaemonSets on five nodes, and n pods."""
    running = [daemon_pod(f"d{at}", f"n{row}", SMALL) for at in range(n) for row in range(5)]
    sets = [daemon_set(f"d{at}", SMALL) for at in range(n)]
    return [*zoned(5, pods="100000"), *sets, *running, *passing(n)]


def distinct_shapes(n):
    """n pods, no two alike."""
    return [*zoned(n // 10), *(pod(f"p{at}", memory=f"{1000 + at}Ki") for at in range(n))]


def pods_on_one_node(n):
    """n pods come to one node, one by one."""
    return [*zoned(1, pods="100000"), *arriving([pod(f"p{at}", "1m", owner="d") for at in range(n)])]


# Storage.


def storage_class(name, provisioner="csi.example.com"):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest("StorageClass", name, "storage.k8s.io/v1", **fields)


def claim(name, of="fast", **spec):
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return manifest("PersistentVolumeClaim", name, spec=wanted | {"storageClassName": of} | spec)


def volume(name, host, of="fast", labels=None, operator="In"):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": of, "capacity": {"storage": "1Gi"}}
    spec["nodeAffinity"] = {
        "required": {"nodeSelectorTerms": [{"matchExpressions": [expression(HOST, operator, host)]}]}
    }
    return manifest("PersistentVolume", name, labels=labels, spec=spec, status={"phase": "Available"})


def claiming(name, *claims, **fields):
    volumes = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]
    return pod(name, SMALL, volumes=volumes, **fields)


def volumes_arrive(n):
    """n local volumes come one by one, each with a claim and a pod, beside n that stay free."""
    story = [storage_class("fast", "kubernetes.io/no-provisioner"), *zoned(n // 10)]
    story += [volume(f"spare{at}", f"n{at // 10}", "slow") for at in range(n)]
    made = [volume(f"v{at}", f"n{at // 10}") for at in range(n)]
    claims, pods = [claim(f"c{at}") for at in range(n)], [claiming(f"p{at}", f"c{at}") for at in range(n)]
    return [*story, *in_turn(arriving(made), arriving(claims), arriving(pods))]


def claims_arrive(n):
    """n pods wait for their claims, which come one by one."""
    pods = [claiming(f"p{at}", f"c{at}") for at in range(n)]
    return [storage_class("fast"), *zoned(n // 10), *pods, *arriving([claim(f"c{at}") for at in range(n)])]


def waiting_for_volumes(n):
    """n pods wait for local volumes, which come one by one."""
    story = [storage_class("fast", "kubernetes.io/no-provisioner"), *zoned(n // 10)]
    story += [each for at in range(n) for each in (claim(f"c{at}"), claiming(f"p{at}", f"c{at}"))]
    return [*story, *arriving([volume(f"v{at}", f"n{at // 10}") for at in range(n)])]


def storage_classes(n):
    """n storage classes each have a volume, a claim and a pod."""
    story = zoned(n // 10)
    for at in range(n):
        story += [
            storage_class(f"s{at}", "kubernetes.io/no-provisioner"),
            volume(f"v{at}", f"n{at // 10}", f"s{at}"),
        ]
        story += [claim(f"c{at}", f"s{at}"), claiming(f"p{at}", f"c{at}")]
    return story


def volume_selectors(n):
    """n claims each select one of n volumes by its label."""
    story = [storage_class("fast", "kubernetes.io/no-provisioner"), *zoned(n // 10)]
    for at in range(n):
        labels = {"disk": f"d{at}"}
        story += [
            volume(f"v{at}", f"n{at // 10}", labels=labels),
            claim(f"c{at}", selector={"matchLabels": labels}),
        ]
        story.append(claiming(f"p{at}", f"c{at}"))
    return story


def storage_capacities(n):
    """n nodes each report their capacity, and n pods have volumes provisioned."""
    version = "storage.k8s.io/v1"
    story = [storage_class("fast"), *zoned(n)]
    story.append(manifest("CSIDriver", "csi.example.com", version, spec={"storageCapacity": True}))
    for at in range(n):
        room = {
            "storageClassName": "fast",
            "capacity": "9Gi",
            "nodeTopology": {"matchLabels": {HOST: f"n{at}"}},
        }
        story += [
            manifest("CSIStorageCapacity", f"k{at}", version, **room),
            claim(f"c{at}"),
            claiming(f"p{at}", f"c{at}"),
        ]
    return story


def attach_limits(n):
    """n nodes each attach two volumes, and 2n pods have one each."""
    drivers = [{"name": "csi.example.com", "nodeID": "id", "allocatable": {"count": 2}}]
    story = [storage_class("fast"), *zoned(n)]
    story += [
        manifest("CSINode", f"n{at}", "storage.k8s.io/v1", spec={"drivers": drivers}) for at in range(n)
    ]
    return [
        *story,
        *(each for at in range(2 * n) for each in (claim(f"c{at}"), claiming(f"p{at}", f"c{at}"))),
    ]


# Other objects.


def budgets(n):
    """n pods each have a disruption budget, and n/10 urgent pods preempt."""
    running = [pod(f"r{at}", "4", node=f"n{at}", labels={"app": f"a{at}"}, **AT_ONCE) for at in range(n)]
    urgent = [pod(f"u{at}", "4", priority=10) for at in range(n // 10)]
    return [*nodes(n, 4), *running, *(budget(1, f"a{at}", f"b{at}") for at in range(n)), *arriving(urgent)]


def priority_class(name, value):
    return manifest("PriorityClass", name, "scheduling.k8s.io/v1", value=value)


def pod_groups(n):
    """n PodGroups of two come one by one, each with a PriorityClass of its own."""
    objects = []
    for at in range(n):
        objects += [
            priority_class(f"c{at}", at),
            *groups.declared("volcano", f"g{at}", 2, priorityClassName=f"c{at}"),
        ]
        objects += [pod(f"g{at}-{index}", SMALL, **groups.joining("volcano", f"g{at}")) for index in range(2)]
    return [*zoned(n // 10), *arriving(objects)]


def sized_groups(n, most=10**6):
    """n PodGroups with minResources wait for their pods in ten queues, while n other pods come and go."""
    leaves = [{"name": f"q{at}", "resources": {"max": {"vcore": most}}} for at in range(10)]
    sized = [
        groups.declared("volcano", f"g{at}", 2, queue=f"q{at % 10}", minResources={"cpu": "2"})[0]
        for at in range(n)
    ]
    return [queues(*leaves), *zoned(3), *in_turn(arriving(sized), passing(n, labels={"queue": "root.q0"}))]


def groups_over_quota(n):
    """The same, but each queue has room for two of them."""
    return sized_groups(n, 5)


def running_gangs(n):
    """n PodGroups of two run, while n/2 nodes and as many namespaces come."""
    story = zoned(n // 10)
    for at in range(n):
        story += groups.declared("coscheduling", f"g{at}", 2)
        story += [
            pod(f"g{at}-{index}", SMALL, **groups.joining("coscheduling", f"g{at}")) for index in range(2)
        ]
    later = [each for at in range(n // 2) for each in (node(f"new{at}"), manifest("Namespace", f"s{at}"))]
    return [*story, *arriving(later)]


def native_workloads(n):
    """n Workloads of two pods come one by one."""
    objects = []
    for at in range(n):
        objects += groups.declared("workload", f"g{at}", 2)
        objects += [
            pod(f"g{at}-{index}", SMALL, **groups.joining("workload", f"g{at}")) for index in range(2)
        ]
    return [*zoned(n // 10), *arriving(objects)]


def resource_slices(n):
    """n nodes join one by one, each with a ResourceSlice and a pod that claims a device."""
    slices = [devices.offering(f"n{at}", 4) for at in range(n)]
    pods = [devices.user(f"p{at}") for at in range(n)]
    return [devices.gpu_class(), devices.template(), *in_turn(*map(arriving, (zoned(n), slices, pods)))]


def resource_claims(n):
    """n pods wait for the ResourceClaims that they name, which come one by one."""
    pods = [pod(f"p{at}", SMALL, **devices.uses(claims=[f"c{at}"])) for at in range(n)]
    return [*devices.gpu_nodes(n // 5, 8), *pods, *arriving([devices.claim(f"c{at}") for at in range(n)])]


def device_classes(n):
    """n device classes each select the devices of one node, and a pod claims one of each."""
    story = zoned(n)
    for at in range(n):
        driver = f"d{at}.example.com"
        story += [
            devices.gpu_class(f"k{at}", f'device.driver == "{driver}"'),
            devices.offering(f"n{at}", 2, driver=driver),
        ]
        story += [devices.template(f"t{at}", devices.ask(of=f"k{at}")), devices.user(f"p{at}", f"t{at}")]
    return story


# Long lists in one object. One such pod is bound already, one waits, and 200 others come and go.


def beside_others(fields, count=200, **node_fields):
    others = [pod(f"r{at}", SMALL, node=f"n{at}", labels={"app": f"r{at}"}) for at in range(count)]
    long = [pod("bound", SMALL, node="n0", schedulerName="other", **fields), pod("long", SMALL, **fields)]
    return [*zoned(count, **node_fields), *others, *long, *passing(count, labels={"app": "passing"})]


def unlike_terms(n):
    """Each is about every pod, and each has a topology key of its own."""
    selectors = [{"matchExpressions": [expression("app", "NotIn", f"a{at}")]} for at in range(n)]
    return [
        {"labelSelector": each, "topologyKey": f"key{at}" if at else HOST}
        for at, each in enumerate(selectors)
    ]


def affinity_terms(n):
    """A pod has n required affinity terms."""
    return beside_others({"affinity": {"podAffinity": {REQUIRED: unlike_terms(n)}}})


def anti_affinity_terms(n):
    """A pod has n required anti-affinity terms."""
    return beside_others({"affinity": {"podAntiAffinity": {REQUIRED: unlike_terms(n)}}})


def preferred_terms(n):
    """A pod has n preferred affinity terms, and as many for nodes."""
    pods = [{"weight": 1, "podAffinityTerm": each} for each in unlike_terms(n)]
    hosts = [
        {"weight": 1, "preference": {"matchExpressions": [expression(HOST, "NotIn", f"n{at}")]}}
        for at in range(n)
    ]
    return beside_others({"affinity": {"podAffinity": {PREFERRED: pods}, "nodeAffinity": {PREFERRED: hosts}}})


def spread_constraints(n):
    """A pod has n spread constraints."""
    constraints = [each | {"maxSkew": 1, "topologyKey": ZONE} for each in unlike_terms(n)]
    return beside_others({"topologySpreadConstraints": constraints})


def node_terms(n):
    """A pod's node affinity has n terms."""
    return beside_others({"affinity": on_nodes(*([expression(HOST, "NotIn", f"n{at}")] for at in range(n)))})


def selector_expressions(n):
    """A pod's selectors of nodes and of pods have n expressions each."""
    tests = [expression(f"key{at}", "DoesNotExist") for at in range(n)]
    wanted = {"labelSelector": {"matchExpressions": tests}, "topologyKey": "rack"}
    return beside_others({"affinity": on_nodes(tests) | {"podAntiAffinity": {REQUIRED: [wanted]}}})


def selector_values(n):
    """A pod's selectors of nodes, pods and namespaces have n values each."""
    values = [f"v{at}" for at in range(n)]
    selector = {"matchExpressions": [expression("app", "In", "passing", *values)]}
    wanted = {"labelSelector": selector, "topologyKey": HOST, "namespaces": [*values, "default"]}
    return beside_others(
        {
            "affinity": on_nodes([expression(HOST, "NotIn", *values)])
            | {"podAntiAffinity": {REQUIRED: [wanted]}}
        }
    )


def tolerations(n):
    """A pod has n tolerations, and one node has n taints."""
    taints = [{"key": f"key{at}", "effect": "NoSchedule"} for at in range(n)]
    return [node("tainted", taints=taints), *beside_others({"tolerations": taints})]


def labels(n):
    """A pod and a node have n labels, all of which the pod selects."""
    many = {f"key{at}": "yes" for at in range(n)}
    return [node("labelled", labels=many), *beside_others({"labels": many, "nodeSelector": many})]


def containers(n):
    """A pod has n containers and n sidecars, each with a host port and a resource of its own."""

    def one(at, policy=None):
        amount = {f"example.com/r{at}": "1"}
        return container(f"c{at}", amount, policy, **amount) | {
            "ports": [{"containerPort": 1, "hostPort": 1 + at}]
        }

    sidecars = [one(n + at, "Always") for at in range(n)]
    return beside_others({"containers": [one(at) for at in range(n)], "initContainers": sidecars})


def volumes_of_one_pod(n):
    """A pod has n claims, for which its node has n volumes."""
    story = [storage_class("fast", "kubernetes.io/no-provisioner"), *zoned(n)]
    story += [each for at in range(n) for each in (volume(f"v{at}", "n0"), claim(f"c{at}"))]
    return [*story, claiming("long", *(f"c{at}" for at in range(n)))]


def bound_volumes(n):
    """A pod has n claims, each bound to a volume with a node affinity of its own."""
    story = zoned(200)
    for at in range(n):
        done = claim(f"c{at}", volumeName=f"v{at}")
        done["metadata"]["annotations"] = {BIND_COMPLETED: "yes"}
        story += [volume(f"v{at}", f"m{at}", operator="NotIn"), done]
    return [*story, claiming("long", *(f"c{at}" for at in range(n)))]


def task_groups(n):
    """A gang has n task groups."""
    declared = [
        {"name": f"w{at or ''}", "minMember": 1, "minResource": {"cpu": f"{at + 1}m"}} for at in range(n)
    ]
    return [*zoned(200), *gang("g", 1, cpu="1m", groups=json.dumps(declared))]


# Configuration.


def queue_acls(n):
    """n queues each admit one user, who submits a pod."""
    settings = queues(*({"name": f"q{at}", "submitacl": f"u{at}"} for at in range(n)))
    pods = [by_user(queued(f"p{at}", f"q{at}", cpu=SMALL), f"u{at}") for at in range(n)]
    return [settings, *zoned(n // 10), *pods]


def user_limits(n):
    """One queue names n users and n groups in its ACL and its limits, and each user submits a pod."""
    limits = [
        {kind: [f"u{at}"], "maxresources": {"vcore": 1}} for kind in ("users", "groups") for at in range(n)
    ]
    settings = queues({"name": "q", "limits": limits, "submitacl": ",".join(f"u{at}" for at in range(n))})
    pods = [by_user(queued(f"p{at}", "q", f"p{at}", cpu=SMALL), f"u{at}", f"u{at}") for at in range(n)]
    return [settings, *zoned(n // 10), *pods]


def placement_rules(n):
    """n placement rules each send one user to a queue, and each user submits a pod."""
    rules = [{"name": "fixed", "value": f"root.q{at}", "filter": {"users": [f"u{at}"]}} for at in range(n)]
    settings = queues(*({"name": f"q{at}"} for at in range(n)), rules=rules)
    pods = [by_user(pod(f"p{at}", SMALL, labels={"applicationId": f"p{at}"}), f"u{at}") for at in range(n)]
    return [settings, *zoned(n // 10), *pods]


SIZES = {
    **dict.fromkeys((own_anti_affinity, own_affinity, own_spread, default_spread, shared_labels), 300),
    **dict.fromkeys((own_label_keys, exclusive_tenants, waiting_for_affinity, partners_arrive), 300),
    **dict.fromkeys((waiting_for_anti_affinity, waiting_for_spread, host_ports), 200),
    **dict.fromkeys((waiting_for_a_zone, waiting_above_others, waiting_for_volumes), 200),
    **dict.fromkeys((namespaces, namespace_selectors, namespace_queues), 300),
    **dict.fromkeys((node_label_keys, node_exclusions, node_taints, extended_resources), 500),
    **dict.fromkeys((topology_keys, topology_domains), 150),
    **dict.fromkeys((nodes_join, nodes_join_for_unlike, nodes_change, many_daemon_sets), 300),
    **dict.fromkeys((distinct_shapes, pods_on_one_node), 500),
    **dict.fromkeys((volumes_arrive, claims_arrive, storage_classes, volume_selectors), 300),
    **dict.fromkeys((storage_capacities, attach_limits, budgets), 300),
    **dict.fromkeys((sized_groups, groups_over_quota, running_gangs), 200),
    **dict.fromkeys((pod_groups, native_workloads, resource_slices, resource_claims), 200),
    device_classes: 100,
    **dict.fromkeys((affinity_terms, anti_affinity_terms, preferred_terms, node_terms), 1000),
    **dict.fromkeys((selector_expressions, selector_values, tolerations, labels, bound_volumes), 1000),
    **dict.fromkeys((spread_constraints, containers), 100),
    volumes_of_one_pod: 12,
    task_groups: 90,
    **dict.fromkeys((queue_acls, user_limits, placement_rules), 300),
}


if __name__ == "__main__":
    command(SIZES)()
