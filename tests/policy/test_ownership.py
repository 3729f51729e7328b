import pytest

from berth.config.settings import Config
from berth.model import keys
from berth.model.base import Map
from berth.model.names import is_label_value
from berth.model.pods import Pod, PodSpec
from berth.policy.applications import allows_preemption, application_id, application_key, requested_queue
from berth.policy.ownership import is_ours, is_placeholder, warnings


def pod(annotations=(), labels=(), scheduler="berth", namespace="team"):
    spec = PodSpec(scheduler_name=scheduler)
    return Pod("u-1", "p", namespace, labels=Map(labels), annotations=Map(annotations), spec=spec)


@pytest.mark.parametrize("value", ["1", "t", "T", "TRUE", "true", "True"])
def test_a_true_value_ignores_whatever_else_the_pod_carries(value):
    ignored = pod({keys.IGNORE: value, keys.TASK_GROUPS: "[]"}, {"spark-app-selector": "s"})
    assert not is_ours(ignored, Config())
    assert not is_ours(ignored, Config(scheduler_names=("*",)))


@pytest.mark.parametrize(
    ("value", "warns"),
    [("yes", True), ("tRue", True), (" true", True), ("", False), ("F", False), ("0", False)],
)
def test_other_values_do_not_ignore(value, warns):
    assert is_ours(pod({keys.IGNORE: value}), Config())
    assert bool(warnings(pod({keys.IGNORE: value}))) == warns


def test_the_scheduler_name_must_be_listed():
    assert not is_ours(pod(scheduler="yunikorn"), Config())
    assert is_ours(pod(scheduler="yunikorn"), Config(scheduler_names=("berth", "yunikorn")))
    assert is_ours(pod(scheduler="any"), Config(scheduler_names=("*",)))


@pytest.mark.parametrize(
    ("internal", "old", "label", "expected", "warns"),
    [
        ("true", "false", "false", True, False),
        ("false", "true", "true", False, False),
        ("", "true", "false", True, True),
        ("maybe", "0", "true", False, True),
        ("", "", "T", True, True),
        ("", "", "blue", False, False),
    ],
)
def test_the_first_placeholder_key_that_parses_decides(internal, old, label, expected, warns):
    marked = pod({keys.PLACEHOLDER: internal, keys.OLD_PLACEHOLDER_ANNOTATION: old}, {"placeholder": label})
    assert (is_placeholder(marked), bool(warnings(marked))) == (expected, warns)


def test_the_order_of_application_and_queue_keys():
    labels = {
        keys.APP_ID: "a",
        "applicationId": "c",
        "spark-app-selector": "d",
        keys.QUEUE: "x",
        "queue": "z",
    }
    annotations = {keys.APP_ID: "b", keys.QUEUE: "y"}
    seen = []
    for marks, names in [
        (labels, (keys.APP_ID, keys.QUEUE)),
        (annotations, (keys.APP_ID, keys.QUEUE)),
        (labels, ("applicationId", "queue")),
        (labels, ("spark-app-selector",)),
        (labels, ()),
    ]:
        seen.append((application_id(pod(annotations, labels)), requested_queue(pod(annotations, labels))))
        marks.update(dict.fromkeys(names, ""))
    assert seen == [("a", "x"), ("b", "y"), ("c", "z"), ("d", ""), ("yunikorn-team-autogen", "")]


def test_a_unique_id_gets_the_uid():
    assert application_key(pod(labels={keys.APP_ID: "team-uniqueautogen"})) == "team-u-1"


@pytest.mark.parametrize("namespace", ["team", "n" * 53, "n" * 63])
def test_a_generated_id_keeps_queues_and_gangs_apart(namespace):
    pods = [pod(labels={"queue": queue}, namespace=namespace) for queue in ("", "root.a", "gang")]
    pods.append(pod({keys.TASK_GROUP_NAME: "w"}, namespace=namespace))
    assert len({application_key(one) for one in pods}) == 4
    assert is_label_value(application_id(pods[0]))


def test_only_a_false_annotation_asks_to_be_spared():
    answers = [allows_preemption(pod({keys.ALLOW_PREEMPTION: value})) for value in ("false", "true", "no")]
    assert answers == [False, True, True]
