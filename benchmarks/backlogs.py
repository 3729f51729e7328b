"""How the processor time of `berth simulate` grows when there is ten times as much of something."""

import json

from benchmarks.tenfold import AT_ONCE, command, ending, nodes
from tests.scheduler.stories import gang, queued, queues
from tests.support.manifests import HOST, pod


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


SIZES = {
    gang_preempts: 100,
    gangs_waiting: 300,
    under_guarantee: 2000,
    volumes: 500,
    many_queues: 100,
    capped_queue: 100,
    many_priorities: 100,
}


if __name__ == "__main__":
    command(SIZES)()
