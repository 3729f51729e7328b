"""How the cost of making plans grows: victims, gangs, topology, moves, devices, scaling and eviction."""

from benchmarks.tenfold import AT_ONCE, command, ending, nodes
from berth.policy.topology import PREFERRED, REQUIRED, SLICE_LEVEL, SLICE_SIZE
from tests.scheduler.stories import config, gang, queued, queues
from tests.support import devices, groups, hami, scaling
from tests.support.manifests import ZONE, affinity, apart, budget, event, node, pod, spread

LEVELS = {"levels": ["block", "rack"]}
URGENT = {"priority": 1000}


def full(count, labels=lambda _: {}, **fields):
    """Four small pods on each of so many nodes of 8 CPUs."""
    return [pod(f"low{at}", "2", node=f"n{at // 4}", labels=labels(at), **fields) for at in range(4 * count)]


def racked(count):
    """Nodes of 8 CPUs, ten to a rack and ten racks to a block."""
    places = ({"block": f"b{at // 100}", "rack": f"r{at // 10}"} for at in range(count))
    return [node(f"n{at}", "8", "256Gi", labels=place) for at, place in enumerate(places)]


def task_group(name, size, **fields):
    return gang(f"{name}-", size, labels={"applicationId": name}, timeout=900, **fields)


def pod_group(name, size, cpu, annotations=None, **fields):
    marks = groups.joining("berth", name, size, annotations)
    return [pod(f"{name}-{at}", cpu, **marks, **fields) for at in range(size)]


def each_of(count, make):
    return [document for index in range(count) for document in make(index)]


def small_gangs_preempt(n):
    """n gangs of two each take two full nodes."""
    gangs = each_of(n, lambda at: task_group(f"g{at}", 2, cpu="8", **URGENT))
    return [*nodes(2 * n, 8), *full(2 * n, **AT_ONCE), *gangs]


def slow_victims(n):
    """n PodGroups of two each take two full nodes, whose pods take from 1 to 30 s to end."""
    low = [
        pod(f"low{at}", "4", node=f"n{at // 2}", terminationGracePeriodSeconds=1 + at % 30)
        for at in range(4 * n)
    ]
    return [*nodes(2 * n, 8), *low, *each_of(n, lambda at: pod_group(f"g{at}", 2, "8", **URGENT))]


def like_preemptors(n):
    """n like pods each take half of a full node."""
    return [*nodes(n, 8), *full(n), *(pod(f"p{at}", "4", **URGENT) for at in range(n))]


def unlike_preemptors(n):
    """The same, with no two alike."""
    return [*nodes(n, 8), *full(n), *(pod(f"p{at}", "4", f"{100 + at}Mi", **URGENT) for at in range(n))]


def preemptors_and_budgets(n):
    """The same, where every ten victims have a disruption budget that lets two go."""
    budgets = [budget(2, f"a{at}", f"a{at}") for at in range(4 * n // 10)]
    low = full(n, lambda at: {"app": f"a{at % len(budgets)}"})
    return [*nodes(n, 8), *budgets, *low, *(pod(f"p{at}", "4", **URGENT) for at in range(n))]


def preemptors_in_a_queue(n):
    """n pods each need the quota of two others in their capped queue."""
    low = full(n, lambda at: {"applicationId": f"low{at}", "queue": "root.q"})
    urgent = [queued(f"p{at}", "q", f"p{at}", cpu="4", **URGENT) for at in range(n)]
    return [queues({"name": "q", "resources": {"max": {"vcore": 8 * n}}}), *nodes(2 * n, 8), *low, *urgent]


def preemptors_apart(n):
    """n pods that refuse to share a node each take half of a full one."""
    return [*nodes(n, 8), *full(n), *(pod(f"p{at}", "4", **URGENT, **apart()) for at in range(n))]


def preemptors_spread(n):
    """n pods that spread over three zones each take half of a full node."""
    zoned = [node(f"n{at}", "8", labels={ZONE: f"z{at % 3}"}) for at in range(n)]
    return [*zoned, *full(n), *(pod(f"p{at}", "4", **URGENT, **spread()) for at in range(n))]


def hopeless_preemptors(n):
    """n unlike pods outrank one small pod on each of n nodes, which is not enough. A tenth of those end."""
    small = [pod(f"low{at}", "1", node=f"n{at}") for at in range(n)]
    large = [pod(f"top{at}", "7", node=f"n{at}", priority=2000) for at in range(n)]
    waiting = [pod(f"p{at}", "4", f"{100 + at}Mi", **URGENT) for at in range(n)]
    return [*nodes(n, 8), *small, *large, *waiting, *ending(small[: n // 10], every=0.1)]


def shielded_victims(n):
    """n / 5 unlike pods outrank those on n full nodes, whose queue's guarantee shields them."""
    low = full(n, lambda _: {"applicationId": "low", "queue": "root.a"})
    urgent = [queued(f"p{at}", "b", cpu="4", memory=f"{100 + at}Mi", **URGENT) for at in range(n // 5)]
    settings = queues({"name": "a", "resources": {"guaranteed": {"vcore": 8 * n}}}, {"name": "b"})
    return [settings, *nodes(n, 8), *low, *urgent]


def gangs_as_victims(n):
    """n pods each take a node from one of n running gangs of four."""
    low = each_of(n, lambda at: pod_group(f"g{at}", 4, "2", node=f"n{at}"))
    return [*nodes(n, 8), *low, *(pod(f"p{at}", "8", **URGENT) for at in range(n))]


def large_gang_preempts(n):
    """One gang of task groups needs all of n full nodes."""
    return [*nodes(n, 8), *full(n, **AT_ONCE), *task_group("g", n, cpu="8", **URGENT)]


def large_group_preempts(n):
    """One PodGroup needs half of 2 n full nodes."""
    return [*nodes(2 * n, 8), *full(2 * n), *pod_group("g", n, "8", **URGENT)]


def victims_end_in_turn(n):
    """One PodGroup needs all of n nodes, whose pods take from 1 to n seconds to end."""
    low = [pod(f"low{at}", "8", node=f"n{at}", terminationGracePeriodSeconds=1 + at) for at in range(n)]
    return [*nodes(n, 8), *low, *pod_group("g", n, "8", **URGENT)]


def group_awaits_block(n):
    """One PodGroup needs a whole block of n nodes, whose pods end one by one."""
    cluster = [node(f"n{at}", "8", labels={"block": "b", "rack": f"r{at // 10}"}) for at in range(n)]
    running = [pod(f"r{at}", "8", node=f"n{at}") for at in range(n)]
    members = pod_group("g", n, "8", {REQUIRED: "block"})
    return [config(topology=LEVELS), *cluster, *running, *members, *ending(running, 61)]


def members_come_in_turn(n):
    """The n members of one gang of task groups come one by one."""
    members = task_group("g", n, cpu="8")
    return [*nodes(n, 8), *(event(at / 10, "ADDED", each) for at, each in enumerate(members))]


def many_task_groups(n):
    """One gang has n unlike task groups of two."""
    roles = [(f"t{at}", 2, {"cpu": "4", "memory": f"{100 + at}Mi"}) for at in range(n)]
    return [*nodes(n, 8), *scaling.gang("g", *roles)]


def unlike_members(n):
    """One PodGroup of n members, no two alike, preempts."""
    marks = groups.joining("berth", "g", n)
    members = [pod(f"g{at}", "8", f"{100 + at}Mi", **URGENT, **marks) for at in range(n)]
    return [*nodes(n, 8), *full(n), *members]


def gangs_start(n):
    """n gangs of four find room at once."""
    return [*nodes(n, 8), *each_of(n, lambda at: task_group(f"g{at}", 4))]


def gangs_come_and_go(n):
    """n PodGroups of four come one after another and stay for long, while each brings a preemptor."""
    story = [*nodes(n, 8), *(pod(f"low{at}", "4", node=f"n{at}", priority=-1) for at in range(n))]
    for at in range(n):
        story += [event(at, "ADDED", each) for each in pod_group(f"g{at}", 4, "1", priority=5)]
        story.append(event(at, "ADDED", pod(f"p{at}", "4")))
    return story


def gangs_in_racks(n):
    """n gangs of four each need a rack."""
    gangs = each_of(n, lambda at: pod_group(f"g{at}", 4, "4", {REQUIRED: "rack"}))
    return [config(topology=LEVELS), *racked(2 * n), *gangs]


def gangs_preempt_in_racks(n):
    """n gangs of two each need a rack, and all are full."""
    gangs = each_of(n, lambda at: pod_group(f"g{at}", 2, "8", {REQUIRED: "rack"}, **URGENT))
    return [config(topology=LEVELS), *racked(2 * n), *full(2 * n), *gangs]


def gang_in_slices(n):
    """One gang of n, in slices of five that each need a rack, preempts."""
    wishes = {PREFERRED: "block", SLICE_LEVEL: "rack", SLICE_SIZE: "5"}
    return [config(topology=LEVELS), *racked(n), *full(n), *pod_group("g", n, "8", wishes, **URGENT)]


def _fragmented(count):
    movable = [pod(f"m{at}", "2", node=f"n{at}", owner="web", **AT_ONCE) for at in range(count)]
    return [config(defragment={"afterSeconds": 5}), *nodes(count, 8), *movable]


def gang_defragments(n):
    """One gang needs n whole nodes of 2 n that each run one small pod."""
    return [*_fragmented(2 * n), *pod_group("g", n, "8")]


def pods_defragment(n):
    """n pods each need one of those nodes."""
    return [*_fragmented(2 * n), *(pod(f"p{at}", "8") for at in range(n))]


def device_preemptors(n):
    """n pods each claim two devices on n nodes whose four are all claimed."""
    low = [devices.user(f"low{at}") for at in range(4 * n)]
    urgent = [event(5, "ADDED", devices.user(f"p{at}", "two", **URGENT)) for at in range(n)]
    templates = [devices.template(), devices.template("two", devices.ask(2))]
    return [*devices.gpu_nodes(n, 4), *templates, *low, *urgent]


def hopeless_claims(n):
    """Two pods want nine devices that differ in an attribute with eight values, on n nodes."""
    cards = [devices.device(f"gpu-{at}", {"numa": at % 8, "serial": at}) for at in range(32)]
    distinct = [{"distinctAttribute": f"{devices.DRIVER}/numa"}]
    story = devices.gpu_nodes(n, cards)
    for at in range(2):
        asks = [devices.ask(5), devices.ask(4, f"{devices.attribute('serial')} != {100 + at}")]
        story.append(devices.template(f"t{at}", *asks, constraints=distinct))
        story.append(devices.user(f"p{at}", f"t{at}", memory=f"{100 + at}Mi"))
    return story


def card_preemptors(n):
    """n pods each need a whole card of HAMi's, on n nodes whose two cards are shared out."""
    low = [hami.running(f"low{at}", f"n{at // 4}-{at % 2}", 20_000) for at in range(4 * n)]
    urgent = [hami.sharer(f"p{at}", 40_000, **URGENT) for at in range(n)]
    return [*(hami.card_node(f"n{at}", {}, {}) for at in range(n)), *low, *urgent]


def _growing(most, **settings):
    return scaling.config(scaling.group(max=most, cpu="8", memory="256Gi", labels={ZONE: "a"}), **settings)


def node_groups(n):
    """n empty node groups are each wanted by ten pods of their own."""
    pools = [scaling.group(f"g{at}", max=5, labels={"pool": f"g{at}"}) for at in range(n)]
    waiting = [pod(f"p{at}", nodeSelector={"pool": f"g{at // 10}"}) for at in range(10 * n)]
    return [scaling.config(*pools), *waiting]


def unlike_pods_buy(n):
    """n pods, no two alike, need n / 4 new nodes."""
    return [_growing(n), *(pod(f"p{at}", "2", f"{100 + at}Mi") for at in range(n))]


def priorities_buy(n):
    """n pods, each with a priority of its own, need n / 4 new nodes."""
    return [_growing(n), *(pod(f"p{at}", "2", priority=at) for at in range(n))]


def gangs_buy(n):
    """n gangs of four each need two new nodes."""
    return [_growing(2 * n), *each_of(n, lambda at: pod_group(f"g{at}", 4, "4"))]


def large_gang_buys(n):
    """One gang needs n new nodes in one zone."""
    together = {"labels": {"app": "x"}, "affinity": affinity("x", ZONE)}
    return [_growing(n), *pod_group("g", n, "8", **together)]


def gang_beyond_search(n):
    """A gang that no search can place waits for new nodes, while n pods come one by one."""
    sizes = [(f"t{at}", 3, {"cpu": f"{2700 + 10 * at}m"}) for at in range(7)]
    together = {"labels": {"app": "x"}, "affinity": affinity("x", ZONE)}
    marks = groups.joining("berth", "g", 21)
    members = [
        pod(f"{role}-{at}", size["cpu"], **together, **marks)
        for role, count, size in sizes
        for at in range(count)
    ]
    return [
        _growing(10),
        node("other", "1"),
        *members,
        *(event(1 + at / 10, "ADDED", pod(f"p{at}", "1m")) for at in range(n)),
    ]


def backlog_at_maximum(n):
    """n unlike pods wait for a group that is at its maximum, while a tenth as many end one by one."""
    running = [pod(f"r{at}", "8", node=f"n{at}") for at in range(n // 10)]
    members = [scaling.member(f"n{at}", cpu="8", memory="256Gi") for at in range(n // 10)]
    waiting = [pod(f"p{at}", "8", f"{100 + at}Mi") for at in range(n)]
    return [_growing(n // 10), *members, *running, *waiting, *ending(running, every=0.1)]


def scale_down(n):
    """n nodes each run one small pod, and three quarters of them go."""
    members = [scaling.member(f"n{at}", cpu="8") for at in range(n)]
    running = [pod(f"r{at}", "2", node=f"n{at}", owner="web", **AT_ONCE) for at in range(n)]
    return [_growing(n, scaleDown={"afterSeconds": 60}), *members, *running]


def pressed_nodes(n):
    """n nodes of four pods are short of memory, and each reports so three times, at a time of its own."""
    story = [config(eviction={"hard": {"memory.available": 500}}), *nodes(n, 8), *full(n)]
    for at in range(3 * n):
        used = [
            {"podRef": {"uid": f"low{4 * (at % n) + index}"}, "memory": {"workingSetBytes": 1000}}
            for index in range(4)
        ]
        summary = {"node": {"nodeName": f"n{at % n}", "memory": {"availableBytes": 100}}, "pods": used}
        story.append(event(1 + 10 * at / n, "USAGE", summary))
    return story


SIZES = {
    small_gangs_preempt: 50,
    slow_victims: 50,
    like_preemptors: 100,
    unlike_preemptors: 100,
    preemptors_and_budgets: 100,
    preemptors_in_a_queue: 100,
    preemptors_apart: 100,
    preemptors_spread: 100,
    hopeless_preemptors: 100,
    shielded_victims: 100,
    gangs_as_victims: 100,
    large_gang_preempts: 100,
    large_group_preempts: 100,
    victims_end_in_turn: 100,
    group_awaits_block: 100,
    members_come_in_turn: 50,
    many_task_groups: 10,
    unlike_members: 30,
    gangs_start: 100,
    gangs_come_and_go: 100,
    gangs_in_racks: 100,
    gangs_preempt_in_racks: 50,
    gang_in_slices: 100,
    gang_defragments: 50,
    pods_defragment: 50,
    device_preemptors: 50,
    hopeless_claims: 50,
    card_preemptors: 50,
    node_groups: 30,
    unlike_pods_buy: 200,
    priorities_buy: 100,
    gangs_buy: 50,
    large_gang_buys: 100,
    gang_beyond_search: 10,
    backlog_at_maximum: 200,
    scale_down: 100,
    pressed_nodes: 100,
}

if __name__ == "__main__":
    command(SIZES)()
