"""How the processor time of `berth simulate` grows when there is ten times as much of something."""

import json

from benchmarks.tenfold import AT_ONCE, command, ending, nodes
from berth.model import keys
from tests.scheduler.stories import by_user, config, gang, member, queued, queues
from tests.support import scaling
from tests.support.manifests import HOST, affinity, event, node, pod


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
        *ending(pods[: n // 10], start=70),
    ]


def many_priorities(n):
    """n pods, each with a priority of its own, of which two in five fit. A tenth of them end."""
    pods = [pod(f"p{at}", priority=n - at) for at in range(n)]
    return [*nodes(n // 20, 8), *pods, *ending(pods[: n // 10], start=70)]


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


def leaving_nodes(n):
    """n/2 gangs with placeholders wait, while n/10 full nodes leave one by one."""
    cluster, _ = busy(n + 20)
    members = (gang(f"g{at}-", 2, labels={"applicationId": f"g{at}"}, timeout=10**5) for at in range(n // 2))
    return [*cluster, *(each for two in members for each in two), *ending(cluster[: n // 10], start=70)]


def counted_applications(n):
    """n unlike applications wait for a full cluster, in a queue that may run half of them."""
    return [queues({"name": "q", "maxapplications": n // 2}), *roomy_queue(n)[1:]]


def unfit_in_a_queue(n):
    """As tight_queue, where the first pod is too large for any node that could be bought."""
    settings, *story = tight_queue(n)
    return [settings | scaling.config(scaling.group(max=0)), queued("huge", "q", "huge", cpu="64"), *story]


def owed_queues(n):
    """n queues are each owed room for one pod. A fifth of them can win it back from another."""
    cluster, ends = busy(n, "other", **AT_ONCE)
    owed = [{"name": f"q{at}", "resources": {"guaranteed": {"vcore": 4}}} for at in range(n)]
    return [queues({"name": "other"}, *owed), *cluster, *unlike(n, queue=lambda at: f"q{at}"), *ends]


def owed_in_vain(n):
    """n pods are owed room, but all that run are within a guarantee of their own."""
    cluster, ends = busy(n, "other")
    both = [{"name": name, "resources": {"guaranteed": {"vcore": 4 * n}}} for name in ("q", "other")]
    return [queues(*both), *cluster, *unlike(n, queue=lambda _: "q"), *ends]


def little_to_reclaim(n):
    """The same, but for one pod of a third queue, which is too small to be worth taking."""
    settings, *story = owed_in_vain(n)
    settings["queues"]["partitions"][0]["queues"][0]["queues"].append({"name": "third"})
    return [settings, queued("small", "third", cpu="0", node="n0"), *story]


def active_users(n):
    """n users each run a pod and have another waiting, and their past use counts. A tenth of the pods end."""
    pods = [by_user(queued(f"p{at}", "q", f"p{at}"), f"u{at % n}") for at in range(2 * n)]
    settings = [queues({"name": "q"}), config(fairShare={"halfLifeSeconds": 3600})]
    return [*settings, *nodes(n // 10, 10), *pods, *ending(pods[: n // 10], start=70)]


def timed_jobs(n):
    """n jobs of three sizes and many time limits run through n/10 nodes."""
    limits = ({"activeDeadlineSeconds": 100 + at * 37 % 900} for at in range(n))
    return [
        *nodes(n // 10, 8),
        *(pod(f"p{at}", str(2 << at % 3), **limit) for at, limit in enumerate(limits)),
    ]


def groups_with_affinity(n):
    """n gangs of two wait, and the members of each must share a node."""
    cluster, ends = busy(n)
    waiting = pairs(n, "2")
    for at, each in enumerate(waiting):
        each["metadata"]["labels"] = {"app": f"g{at // 2}"}
        each["spec"]["affinity"] = affinity(f"g{at // 2}")
    return [*cluster, *waiting, *ends]


def large_group(n, cpu="1"):
    return [pod(f"g{at}", cpu, annotations={keys.GANG: "g", keys.GANG_SIZE: str(n)}) for at in range(n)]


def group_gathers(n):
    """The n members of one PodGroup come one by one."""
    return [*nodes(n // 8 + 1, 8), *(event(at / 10, "ADDED", each) for at, each in enumerate(large_group(n)))]


def group_disperses(n):
    """The n members of one PodGroup start together, and go one by one."""
    return [*nodes(n // 8 + 1, 8), *large_group(n), *ending(large_group(n))]


def group_awaits_room(n):
    """A PodGroup of n waits while the n pods that fill the cluster end one by one."""
    running = [pod(f"r{at}", node=f"n{at // 10}") for at in range(n)]
    return [*nodes(n // 10, 10), *running, *large_group(n), *ending(running)]


def _drained_for(gang, n, **fields):
    running = [pod(f"r{at}", node=f"n{at}", **fields) for at in range(n)]
    return [*nodes(n, 1), *running, *gang, *ending(running, start=61)]


def group_awaits_nodes(n):
    """The same on n nodes of one pod each, for half of them."""
    return _drained_for(large_group(n), 2 * n)


def group_awaits_limits(n):
    """A PodGroup of n waits for n pods with a time limit, which end early one by one."""
    return _drained_for(large_group(n), n, activeDeadlineSeconds=100_000)


def group_keeps_room(n):
    """A PodGroup of n keeps the room of n pods that end one by one from n small pods."""
    return _drained_for([*large_group(n), *(pod(f"p{at}") for at in range(n))], n)


def group_awaits_in_vain(n):
    """A PodGroup of n waits while n pods end one by one, but a service is in its way."""
    return [node("kept", "1"), pod("service", node="kept", owner="app"), *_drained_for(large_group(n + 1), n)]


def _taking_turns(members):
    return [*nodes(3, 1), *members, *ending(members[2:])]


def group_has_surplus(n):
    """A PodGroup that needs two members has n more, which take turns on one node."""
    marks = {keys.GANG: "g", keys.GANG_SIZE: "2"}
    return _taking_turns([pod(f"g{at}", annotations=marks) for at in range(n + 2)])


def task_group_has_surplus(n):
    """The same for a task group."""
    return _taking_turns([member(f"g{at}", 2, cpu="1") for at in range(n + 2)])


def bound_applications(n):
    """n pods of new applications come already bound, while n unlike pods wait."""
    bound = [queued(f"b{at}", "a", f"b{at}", cpu="1m", node="n0") for at in range(n)]
    waiting = [queued(f"p{at}", "a", cpu="2", memory=f"{100 + at}Mi") for at in range(n)]
    settings = queues({"name": "a", "resources": {"max": {"vcore": 10 * n}}})
    return [
        settings,
        *nodes(1, 1),
        *waiting,
        *(event(1 + at / 10, "ADDED", each) for at, each in enumerate(bound)),
    ]


def task_group_awaits_limits(n):
    """A task group of n waits for n pods with a time limit, which end early one by one."""
    return _drained_for(gang("g", n, cpu="1", timeout=100_000), n, activeDeadlineSeconds=10_000)


def task_group_awaits_room(n):
    """A task group of n takes the room of n pods that end one by one."""
    return _drained_for(gang("g", n, cpu="1", timeout=100_000), n)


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
    leaving_nodes: 200,
    counted_applications: 500,
    unfit_in_a_queue: 300,
    owed_queues: 200,
    owed_in_vain: 300,
    little_to_reclaim: 300,
    active_users: 300,
    timed_jobs: 100,
    groups_with_affinity: 100,
    group_gathers: 100,
    group_disperses: 100,
    group_awaits_room: 100,
    group_awaits_nodes: 100,
    group_awaits_limits: 100,
    group_keeps_room: 100,
    group_awaits_in_vain: 100,
    group_has_surplus: 200,
    task_group_has_surplus: 200,
    bound_applications: 100,
    task_group_awaits_limits: 100,
    task_group_awaits_room: 100,
}


if __name__ == "__main__":
    command(SIZES)()
