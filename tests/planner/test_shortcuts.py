"""What the planner keeps or leaves out to save work must not change its plans."""

from copy import deepcopy

import pytest

from berth.model import keys
from tests.scheduler.stories import bind_times, binds, config, evicted, of_type, queued, queues
from tests.support.devices import claim, gpu_class, offering, template, user
from tests.support.groups import joining
from tests.support.manifests import ZONE, anti_affinity, budget, event, node, pod
from tests.support.offline import simulate


def eviction_times(commands):
    return {command["uid"]: command["at"] for command in of_type(commands, "Evict")}


def listing(*disrupted):
    manifest = budget(0, "db")
    manifest["status"]["disruptedPods"] = dict.fromkeys(disrupted, "1970-01-01T00:00:00Z")
    return manifest


def test_a_pod_that_its_budget_has_come_to_count_as_disrupted_is_the_cheapest_victim(tmp_path):
    running = [
        pod("db", "4", node="a", labels={"app": "db"}),
        pod("batch", "4", node="b", priority=1),
        pod("web", "4", node="c", priority=5),
    ]
    story = [*map(node, "abc"), listing(), *running, pod("first", "4", priority=9)]
    later = [event(40, "MODIFIED", listing("db")), event(50, "ADDED", pod("second", "4", priority=9))]
    assert eviction_times(simulate(tmp_path, *story, *later)) == {"batch": 0, "db": 50}


def test_a_node_that_a_failed_draft_has_emptied_is_not_taken_for_shielded(tmp_path):
    tree = queues(
        {"name": "owed", "resources": {"guaranteed": {"vcore": "48"}}}, {"name": "x"}, {"name": "y"}
    )
    story = [tree, node("both", labels={"one": "", "two": ""}), node("spare", labels={"one": ""})]
    story += [
        queued("cheap", "x", cpu="4", node="both"),
        queued("dear", "x", cpu="4", node="spare", priority=1),
    ]
    for name in (f"shielded{index}" for index in range(12)):
        story += [node(name, labels={"two": ""}), queued(name, "owed", cpu="4", node=name)]
    marks = {"labels": {"queue": "root.y"}, **joining("berth", "g", 2)}
    members = [pod(name, "4", priority=9, nodeSelector={name: ""}, **marks) for name in ("one", "two")]
    commands = simulate(tmp_path, *story, *members)
    assert (evicted(commands), binds(commands)) == (["cheap", "dear"], {"one": "spare", "two": "both"})


def test_the_quota_of_a_gang_that_goes_whole_against_its_budget_counts_once(tmp_path, monkeypatch):
    monkeypatch.setattr("berth.planner.preemption._LOOKS_TO_SPARE", 1)
    tree = queues({"name": "q", "resources": {"max": {"vcore": "6"}}})
    marks = {"labels": {"queue": "root.q", "app": "x"}, **joining("berth", "g", 2)}
    running = [pod(name, "2", node="n", **marks) for name in ("g0", "g1")]
    running.append(queued("lone", "q", cpu="2", node="n", priority=9))
    urgent = event(10, "ADDED", queued("urgent", "q", "urgent", cpu="6", priority=9))
    commands = simulate(tmp_path, tree, node("n", "64"), budget(0), *running, urgent)
    assert not evicted(commands)


@pytest.mark.parametrize("size", [1, 2])
def test_a_job_that_awaits_its_victims_turns_elsewhere_once_a_newcomer_shuns_it(tmp_path, size):
    story = [node("beside", "0", labels={ZONE: "a"})]
    for rank, name in enumerate("ab"):
        story += [node(name, labels={ZONE: name}), pod(f"on-{name}", "4", node=name, priority=rank)]
    marks = joining("berth", "g", size) if size > 1 else {}
    story += [pod(f"p{at}", "2", priority=9, labels={"app": "p"}, **marks) for at in range(size)]
    newcomer = pod("newcomer", "0", node="beside", priority=99, affinity=anti_affinity("p", ZONE))
    assert eviction_times(simulate(tmp_path, *story, event(5, "ADDED", newcomer))) == {"on-a": 0, "on-b": 5}


def test_a_job_that_awaits_its_victims_turns_elsewhere_once_a_claim_takes_its_device(tmp_path):
    story = [gpu_class(), template()]
    for rank, name in enumerate("ab"):
        story += [node(name), offering(name, 1), pod(f"on-{name}", "4", node=name, priority=rank)]
    taking = event(5, "ADDED", claim("other", holds=("a", "gpu-0"), users=["elsewhere"]))
    assert eviction_times(simulate(tmp_path, *story, user("p", priority=9), taking)) == {"on-a": 0, "on-b": 5}


def test_pods_that_nobody_waits_for_do_not_hide_room_that_is_about_to_be_freed(tmp_path):
    def leaving(manifest):
        manifest["metadata"]["deletionTimestamp"] = "1970-01-01T00:01:20Z"
        return manifest

    story = [config(defragment={"afterSeconds": 60}), *map(node, ("m", "n", "z")), pod("wide", "4")]
    story += [pod(name, "2", node=name, owner=name) for name in "mn"]
    going = [pod("ours", "4", node="z")]
    for name in (f"a{index}" for index in range(12)):
        story.append(node(name))
        going.append(pod(name, "4", node=name, annotations={keys.IGNORE: "true"}))
    story += [event(0, "ADDED", each) for each in going]
    later = [event(50, "MODIFIED", leaving(deepcopy(each))) for each in going]
    commands = simulate(tmp_path, *story, *later, event(75, "DELETED", going[0]))
    assert (evicted(commands), bind_times(commands)) == ([], {"wide": 75})
