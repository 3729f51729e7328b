import pytest

from berth.model.nodes import Node, Taint
from berth.model.pods import Pod
from berth.placement.cluster import Cluster
from berth.placement.fit import Fitter
from berth.placement.verdicts import causes_in, reason_by_node, summary

SPREAD = "node(s) didn't match pod topology spread constraints"
AFFINITY = (
    "1 node(s) didn't match pod affinity rules, 1 node(s) didn't satisfy existing pods anti-affinity rules"
)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("1 Too many pods, 2 Insufficient cpu", "2 Insufficient cpu, 30 Too many pods", True),
        ('persistentvolumeclaim "data-0" not found', 'persistentvolumeclaim "data-59" not found', True),
        ("2 Insufficient cpu", "2 Insufficient memory", False),
        ("2 Insufficient nvidia.com/mig-1g.5gb", "2 Insufficient nvidia.com/mig-7g.40gb", False),
        (f"1 {SPREAD} (missing required label)", f"1 {SPREAD}, 1 {SPREAD} (missing required label)", False),
        (AFFINITY, f"{AFFINITY}, 1 node(s) didn't match pod anti-affinity rules", False),
    ],
)
def test_only_numbers_and_order_leave_the_causes_the_same(one, other, same):
    causes = [causes_in(f"0/3 nodes are available: {parts}.") for parts in (one, other)]
    assert (causes[0] == causes[1]) == same


@pytest.mark.parametrize(("count", "others"), [(50, []), (53, ["3 node(s) had other untolerated taints"])])
def test_a_message_names_the_first_fifty_taints_and_counts_the_nodes_of_the_others(count, others):
    cluster, names = Cluster(), [f"n{index:02}" for index in range(count)]
    for name in ("gone", *reversed(names)):
        cluster.set_node(name, Node(name, name, taints=(Taint("for", name, "NoSchedule"),)))
    cluster.set_node("gone", None)
    fit = Fitter(cluster)(Pod("p", "p"))
    named = [f"1 node(s) had untolerated taint {{for: {name}}}" for name in names[:50]]
    assert summary(fit, cluster.nodes) == f"0/{count} nodes are available: {', '.join(named + others)}."
    assert reason_by_node(fit, cluster.nodes) == {
        name: f"node(s) had untolerated taint {{for: {name}}}" for name in names
    }
