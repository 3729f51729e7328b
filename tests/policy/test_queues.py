import pytest
import yaml

from berth.config.settings import Config
from berth.model import keys
from berth.model.base import Map
from berth.model.objects import Namespace
from berth.model.pods import Pod
from berth.policy.queue_specs import QueueSpec
from berth.policy.queues import RECOVERY_QUEUE, queue_tree
from berth.policy.users import user_info_text

QUEUES = """
- name: root
  properties: {application.sort.policy: fair}
  childtemplate: {maxapplications: 3, resources: {max: {vcore: 500m}}}
  queues:
  - {name: Open, submitacl: '*', resources: {guaranteed: {vcore: 2}, max: {vcore: 10, memory: 1Gi}}}
  - {name: closed, submitacl: 'ann,bob', adminacl: ' ops'}
  - name: tenants
    parent: true
    submitacl: '*'
    properties: {priority.offset: -5, priority.policy: fence, preemption.policy: fence, preemption.delay: 1m}
  - name: shielded
    properties: {preemption.policy: disabled}
    queues: [{name: a, properties: {application.sort.policy: stateaware}}]
"""
TENANTS = "parent: {name: fixed, value: tenants}"


def tree(rules="[]", queues=QUEUES, **more):
    partition = {"name": "default", "queues": yaml.safe_load(queues), "placementrules": yaml.safe_load(rules)}
    return queue_tree(Config(queues={"partitions": [partition | more]}))


def pod(queue="", user="", groups=()):
    annotations = {keys.USER_INFO: user_info_text(user, groups)} if user else {}
    return Pod("u", "p", "team", annotations=Map(annotations | {keys.QUEUE: queue}))


def namespace(annotations):
    return Namespace("team", "n", annotations=Map(annotations))


@pytest.mark.parametrize(
    ("rules", "submitted", "queue"),
    [
        ("[]", pod("root.open"), "root.open"),
        ("[]", pod("OPEN"), "root.open"),
        ("[]", pod("root.closed", "bob"), "root.closed"),
        ("[]", pod("root.closed", "eve", ["ops"]), "root.closed"),
        ("[{name: provided, create: true}]", pod("root.tenants.x.y"), "root.tenants.x.y"),
        (f"[{{name: provided, {TENANTS}}}]", pod("root.open"), "root.open"),
        (f"[{{name: user, create: true, {TENANTS}}}]", pod(user="A.b"), "root.tenants.a_dot_b"),
        (f"[{{name: user, create: true, {TENANTS}}}]", pod(user="root.open"), "root.tenants.root_dot_open"),
        (f"[{{name: user, create: true, {TENANTS}}}]", pod(), "root.tenants.nobody"),
        (
            f"[{{name: tag, value: namespace, create: true, {TENANTS}}}]",
            pod("root.open"),
            "root.tenants.team",
        ),
        ("[{name: provided}, {name: fixed, value: open}]", pod("root.closed"), "root.open"),
        ("[{name: fixed, value: open, filter: {users: ['^a.*']}}]", pod(user="ann"), "root.open"),
        ("[{name: fixed, value: open, filter: {type: deny, groups: [g]}}]", pod(user="ann"), "root.open"),
    ],
)
def test_placement(rules, submitted, queue):
    assert tree(rules).place(submitted, None).queue == queue
    assert tree(rules).accepts(queue)


@pytest.mark.parametrize(
    ("rules", "submitted", "reason"),
    [
        ("[]", pod(), "the pod has no queue label"),
        ("[]", pod("root.missing"), "queue root.missing does not exist"),
        ("[]", pod("root.tenants"), "not a leaf"),
        ("[]", pod("root.closed", "eve"), "user eve may not submit to root.closed"),
        ("[{name: provided, create: true}]", pod("root.new"), "user nobody may not submit"),
        ("[{name: provided, create: true}]", pod("root.open.x"), "under the leaf root.open"),
        ("[{name: provided, create: true}]", pod("root.tenants.a b"), "is not a path"),
        ("[{name: provided, create: true}]", pod(RECOVERY_QUEUE), "reserved"),
        ("[{name: fixed, value: open, filter: {users: [ann, bob]}}]", pod(user="anna"), "filter excludes"),
        (
            "[{name: fixed, value: open, filter: {type: deny, groups: [g]}}]",
            pod("", "a", ["g"]),
            "filter excludes",
        ),
    ],
)
def test_rejection(rules, submitted, reason):
    placement = tree(rules).place(submitted, None)
    assert placement.queue == "" and reason in placement.rejection


def test_root_is_inserted_and_default_catches_the_rest():
    queues = tree(queues="[{name: default, submitacl: '*'}, {name: b}]")
    assert queues.configured() == ("root", "root.default", "root.b")
    assert queues.place(pod("root.missing"), None).queue == "root.default"
    assert not queues.accepts("root.missing") and not queues.accepts("root")


def test_a_namespace_names_its_parent_queue():
    queues = tree(
        "[{name: tag, value: namespace, create: true, parent: {name: tag, value: namespace.parentqueue}}]"
    )
    assert (
        queues.place(pod(), namespace({keys.NAMESPACE_PARENT_QUEUE: "root.tenants"})).queue
        == "root.tenants.team"
    )
    assert queues.place(pod(), None).rejection


def test_properties_are_inherited_but_fences_and_offsets_are_not():
    queues = tree()
    assert queues.spec("root.open", None) == QueueSpec(
        path="root.open", guaranteed=Map({"cpu": 2000}), max=Map({"cpu": 10_000, "memory": 2**30}), fair=True
    )
    leaf, created_parent, tenants, _ = queues.specs("root.tenants.x.y", None)
    assert (tenants.priority_offset, tenants.priority_fence, tenants.preemption_fence) == (-5, True, True)
    assert leaf == QueueSpec(
        path="root.tenants.x.y",
        max=Map({"cpu": 500}),
        max_applications=3,
        fair=True,
        preemption_delay_ms=60_000,
    )
    assert not created_parent.max
    shielded = queues.spec("root.shielded.a", None)
    assert shielded.preemption_disabled and not shielded.fair
    assert queues.spec(RECOVERY_QUEUE, None) == QueueSpec(path=RECOVERY_QUEUE)


def test_namespace_annotations_limit_created_leaves_only():
    limits = namespace(
        {
            keys.NAMESPACE_QUOTA: '{"cpu": "4", "nvidia.com/gpu": "0"}',
            keys.NAMESPACE_GUARANTEED: '{"cpu": "1"}',
            keys.NAMESPACE_MAX_APPLICATIONS: "7",
        }
    )
    spec = tree().spec("root.team", limits)
    assert (spec.max, spec.guaranteed, spec.max_applications) == (
        {"cpu": 4000, "nvidia.com/gpu": 0},
        {"cpu": 1000},
        7,
    )
    assert tree().spec("root.open", limits) == tree().spec("root.open", None)
    assert tree().spec("root.team", namespace({keys.NAMESPACE_QUOTA: "{"})).max == {"cpu": 500}


def test_partition_settings():
    assert queue_tree(Config()) is None
    assert (tree().preemption_enabled, tree().node_strategy) == (True, None)
    other = tree(preemption={"enabled": False}, nodesortpolicy={"type": "binpacking"})
    assert (other.preemption_enabled, other.node_strategy) == (False, "pack")
