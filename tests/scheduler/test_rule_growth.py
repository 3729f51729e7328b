"""Pods' rules and the cluster's objects: four times as many must not take sixteen times the steps."""

import pytest

from benchmarks import rules
from tests.support.steps import outgrown


@pytest.mark.parametrize(
    ("workload", "n"),
    [
        (rules.shared_labels, 8),
        (rules.own_label_keys, 8),
        (rules.exclusive_tenants, 10),
        (rules.waiting_for_affinity, 5),
        (rules.partners_arrive, 5),
        (rules.waiting_for_spread, 5),
        (rules.waiting_for_a_zone, 6),
        (rules.waiting_above_others, 10),
        (rules.host_ports, 5),
        (rules.claims_arrive, 10),
        (rules.waiting_for_volumes, 10),
        (rules.namespaces, 8),
        (rules.namespace_selectors, 8),
        (rules.node_label_keys, 10),
        (rules.node_exclusions, 10),
        (rules.node_taints, 10),
        (rules.extended_resources, 10),
        (rules.volumes_arrive, 10),
        (rules.storage_classes, 10),
        (rules.volume_selectors, 10),
        (rules.storage_capacities, 10),
        (rules.attach_limits, 10),
        (rules.volumes_of_one_pod, 8),
        (rules.pod_groups, 10),
        (rules.namespace_queues, 8),
        (rules.sized_groups, 8),
        (rules.running_gangs, 10),
        (rules.device_classes, 10),
        (rules.placement_rules, 10),
    ],
)
def test_steps_grow_no_faster_than_the_work(tmp_path, workload, n):
    assert outgrown(workload, n, tmp_path) == {}
