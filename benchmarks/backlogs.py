"""How the processor time of `berth simulate` grows when there is ten times as much of something."""

import json

from benchmarks.tenfold import AT_ONCE, command, ending, nodes
from berth.model import keys
from tests.scheduler.stories import by_user, config, gang, queued, queues
from tests.support.manifests import HOST, event, node, pod


def gang_preempts(n):
    """One gang needs all of n nodes, each of which runs four small pods."""
    small = [pod(f"low{index}", "2", node=f"n{index // 4}", **AT_ONCE) for index in range(4 * n)]
    return [*nodes(n, 8), *small, *gang("g", n, cpu="8", priority=1000)]


def gangs_waiting(n):
    """n unlike gangs wait for full nodes, on which pods end that free too little."""
    small, large = ([pod(f"p{cpu}-{at}", cpu, node=f"n{at}") for at in range(n // 10)] for cpu in "17")
    story = [*nodes(n // 10, 8), *small, *large]
    for index in range(n):
        size = {"cpu": "4", "memory": f"{1000 + index}Mi"}
        groups = json.dumps([{"name": "w", "minMember": 2, "minResource": size}])
        labels = {"applicationId": f"g{index}"}
        story += gang(f"g{index}-", 2, groups=groups, labels=labels, timeout=900, **size)
    return [*story, *ending(small, every=0.1)]


def under_guarantee(n):
    """n unlike pods of a queue that is owed the whole cluster take it back from another."""
    settings = queues({"name": "owed", "resources": {"guaranteed": {"vcore": 4 * n}}}, {"name": "other"})
    running = [
        queued(f"r{at}", "other", f"r{at}", cpu="4", node=f"n{at}", priority=10, **AT_ONCE)
        for at in range(n // 10)
    ]
    waiting = [queued(f"w{at}", "owed", f"w{at}", cpu="4", memory=f"{1000 + at}Mi") for at in range(n)]
    return [settings, *nodes(n // 10, 4), *running, *waiting, *ending(running[: n // 100], start=60)]


def volumes(n):
    """n pods each claim one of n local volumes, of which a node has ten."""
    local = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    story = [
        {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "local"}, **local}
    ]
    for at in range(n):
        spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
        term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [f"n{at // 10}"]}]}
        disk = {"capacity": {"storage": "1Gi"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        claim = {"resources": {"requests": {"storage": "1Gi"}}}
        common = {"apiVersion": "v1", "metadata": {"name": f"v{at}"}}
        story += [
            {**common, "kind": "PersistentVolume", "spec": spec | disk, "status": {"phase": "Available"}},
            {**common, "kind": "PersistentVolumeClaim", "spec": spec | claim},
            pod(f"p{at}", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": f"v{at}"}}]),
        ]
    return [*nodes(n // 10, 16), *story]


def many_queues(n):
    """n queues each run one pod at their maximum and have another waiting. A tenth of the first end."""
    one = {"vcore": 1}
    leaves = [{"name": f"q{at}", "resources": {"max": one, "guaranteed": one}} for at in range(n)]
    pods = [queued(f"p{turn}-{at}", f"q{at}") for turn in range(2) for at in range(n)]
    return [queues(*leaves), *nodes(n // 10, 10), *pods, *ending(pods[: n // 10])]


def capped_queue(n):
    """n applications of one pod wait in a queue that runs ten at a time. A tenth of them end."""
    pods = [queued(f"p{at}", "q", f"p{at}") for at in range(n)]
    return [
        queues({"name": "q", "resources": {"max": {"vcore": 10}}}),
        *nodes(1, 64),
        *pods,
        *ending(pods[: n // 10]),
    ]


def many_priorities(n):
    """n pods, each with a priority of its own, of which two in five fit. A tenth of them end."""
    pods = [pod(f"p{at}", priority=n - at) for at in range(n)]
    return [*nodes(n // 20, 8), *pods, *ending(pods[: n // 10])]


def busy(n, queue=None, **fields):
    """n/10 nodes that two pods each fill. One of each pair ends, once the backlog has waited a minute."""
    make = (lambda name, **more: queued(name, queue, name, **more)) if queue else pod
    running = [make(f"r{at}", cpu="4", node=f"n{at // 2}", **fields) for at in range(n // 10 * 2)]
    return [*nodes(n // 10, 8), *running], ending(running[::2], start=70)


def unlike(n, cpu="4", queue=None, **fields):
    sizes = {f"w{at}": {"cpu": cpu, "memory": f"{1000 + at % 997}Mi", **fields} for at in range(n)}
    if queue is None:
        return [pod(name, **size) for name, size in sizes.items()]
    return [queued(name, queue(at), name, **size) for at, (name, size) in enumerate(sizes.items())]


def pairs(n, cpu, marks=()):
    annotations = [{keys.GANG: f"g{at}", keys.GANG_SIZE: "2", **dict(marks)} for at in range(n)]
    return [pod(f"g{at // 2}-{at % 2}", cpu, annotations=annotations[at // 2]) for at in range(2 * n)]


def unlike_pods(n):
    """n pods of many sizes wait for a full cluster."""
    cluster, ends = busy(n)
    return [*cluster, *unlike(n), *ends]


def roomy_queue(n):
    """The same, as applications in a queue whose maximum is far off."""
    cluster, ends = busy(n, "q")
    settings = queues({"name": "q", "resources": {"max": {"vcore": 100 * n}}})
    return [settings, *cluster, *unlike(n, queue=lambda _: "q"), *ends]


def tight_queue(n):
    """The same, with a maximum that has room for half of them."""
    return [queues({"name": "q", "resources": {"max": {"vcore": 3 * n}}}), *roomy_queue(n)[1:]]


def capped_job(n):
    """One application's n pods wait in a queue that has room for half of them."""
    cluster, ends = busy(n, "q")
    waiting = [queued(f"w{at}", "q", cpu="4") for at in range(n)]
    return [queues({"name": "q", "resources": {"max": {"vcore": 3 * n}}}), *cluster, *waiting, *ends]


def sibling_queues(n):
    """n queues under one full parent each have a pod waiting."""
    cluster, ends = busy(n, "all.q0")
    parent = {"name": "all", "resources": {"max": {"vcore": n // 10 * 8}}}
    settings = queues(parent | {"queues": [{"name": f"q{at}"} for at in range(n)]})
    return [settings, *cluster, *unlike(n, queue=lambda at: f"all.q{at}"), *ends]


def many_users(n):
    """n users each have a pod waiting in one queue, and their past use counts."""
    cluster, ends = busy(n, "q")
    waiting = [by_user(each, f"u{at}") for at, each in enumerate(unlike(n, queue=lambda _: "q"))]
    return [queues({"name": "q"}), config(fairShare={"halfLifeSeconds": 3600}), *cluster, *waiting, *ends]


def idle_victims(n):
    """n pods outrank only a small one, whose going would not help them. Their queue has a guarantee."""
    cluster, ends = busy(n, "q", priority=5)
    settings = queues({"name": "q", "resources": {"guaranteed": {"vcore": 4}}})
    low = queued("low", "q", "low", cpu="0", node="n0")
    return [settings, *cluster, low, *unlike(n, queue=lambda _: "q", priority=5), *ends]


def behind_reservation(n):
    """n long pods would fit on the nodes that are being emptied for one wide gang."""
    cluster, ends = busy(n, activeDeadlineSeconds=100_000)
    marks = {keys.GANG: "wide", keys.GANG_SIZE: str(n // 100 + 1)}
    wide = [pod(f"wide{at}", "8", annotations=marks) for at in range(n // 100 + 1)]
    return [*cluster, *wide, *unlike(n, activeDeadlineSeconds=200_000), *ends]


def waiting_groups(n):
    """n gangs of two wait, and every other pod that ends makes room for one."""
    cluster, ends = busy(n)
    return [*cluster, *pairs(n, "4"), *ends]


def groups_on_racks(n):
    """The same, where each gang must share a rack of two nodes."""
    cluster, ends = busy(n)
    for at, each in enumerate(cluster[: n // 10]):
        each["metadata"]["labels"]["rack"] = f"r{at // 2}"
    waiting = pairs(n, "4", {f"{keys.KUEUE_POD_SET}required-topology": "rack"})
    return [config(topology={"levels": ["rack"]}), *cluster, *waiting, *ends]


def arriving_gangs(n):
    """n gangs with placeholders come to a full cluster, one a second."""
    members = (gang(f"g{at}-", 2, labels={"applicationId": f"g{at}"}, timeout=10**5) for at in range(n))
    return [*busy(20)[0], *(event(at, "ADDED", each) for at, two in enumerate(members) for each in two)]


def joining_nodes(n):
    """n pods of many sizes and n/10 gangs wait, while n/10 nodes join one by one."""
    joins = [event(70 + at, "ADDED", node(f"new{at}", "8", "256Gi")) for at in range(n // 10)]
    return [*busy(20)[0], *unlike(n), *pairs(n // 10, "4"), *joins]


SIZES = {
    gang_preempts: 100,
    gangs_waiting: 300,
    under_guarantee: 2000,
    volumes: 500,
    many_queues: 300,
    capped_queue: 500,
    many_priorities: 500,
    unlike_pods: 500,
    roomy_queue: 500,
    tight_queue: 500,
    capped_job: 1000,
    sibling_queues: 300,
    many_users: 300,
    idle_victims: 300,
    behind_reservation: 300,
    waiting_groups: 300,
    groups_on_racks: 300,
    arriving_gangs: 100,
    joining_nodes: 300,
}


if __name__ == "__main__":
    command(SIZES)()
