"""The shadow on a log in memory, with events in the orders that separate watches can give."""

import json

import pytest

from berth.bus.files import FileStore
from berth.bus.leader import Leader
from berth.bus.local import LocalLog, complete
from berth.bus.memory import MemoryStore
from berth.bus.topics import EVENTS
from berth.config.settings import Config
from berth.kube.decode.objects import decode_object
from berth.model.events import ListEnded, ListStarted, gone_event, seen_event
from berth.model.shadow import Disagreement
from berth.shadow.decider import Shadow
from tests.support import manifests
from tests.support.manifests import ZONE, node, spread
from tests.support.offline import berth

TAINT = [{"key": "dedicated", "effect": "NoSchedule"}]


def pod(name, **fields):
    return manifests.pod(name, schedulerName="default-scheduler", **fields)


def gone(manifest):
    return manifest | {"gone": True}


def near(kind, **term):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}, **term}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def claim(**metadata):
    spec = {"storageClassName": "late", "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "data", "namespace": "default", "uid": "data", **metadata}
    return {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def namespace(**labels):
    return {"kind": "Namespace", "metadata": {"name": "default", "uid": "default", "labels": labels}}


def spreader(name, on):
    return pod(name, node=on, **spread(app="web"))


LATE_CLASS = {
    "kind": "StorageClass",
    "metadata": {"name": "late", "uid": "late"},
    "provisioner": "disk.example.com",
    "volumeBindingMode": "WaitForFirstConsumer",
}
DATA = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
DB = pod("db", node="n", labels={"app": "db"})
FULL = pod("full", cpu="4", node="n")
PLACED = pod("p", node="n")
A, B = node("a", labels={ZONE: "a"}), node("b", labels={ZONE: "b"})
BY_TEAM = near("podAffinity", namespaceSelector={"matchLabels": {"team": "x"}})

# What the cluster held, the change that makes a placement wrong, the placement, and the rule.
SPOILERS = {
    "a taint": ([node("n")], node("n", taints=TAINT), PLACED, "TaintToleration"),
    "a cordon": ([node("n")], node("n", unschedulable=True), PLACED, "NodeUnschedulable"),
    "a shrunken node": ([node("n")], node("n", cpu="500m"), PLACED, "NodeResourcesFit"),
    "a deleted node": ([node("n")], gone(node("n")), PLACED, "NodeName"),
    "a departed partner": (
        [node("n"), DB],
        gone(DB),
        pod("p", node="n", affinity=near("podAffinity")),
        "InterPodAffinity",
    ),
    "a deleted claim": (
        [node("n"), LATE_CLASS, claim()],
        gone(claim()),
        pod("p", node="n", volumes=DATA),
        "VolumeBinding",
    ),
    "a relabelled namespace": (
        [node("n"), namespace(team="x"), DB],
        namespace(),
        pod("p", node="n", affinity=BY_TEAM),
        "InterPodAffinity",
    ),
    "a new zone": ([A, spreader("first", "a")], B, spreader("p", "a"), "PodTopologySpread"),
}
# What the cluster held, a placement, the change that makes it right, and the rule.
EXCUSES = {
    "a new node": ([], PLACED, node("n"), "NodeName"),
    "a lifted taint": ([node("n", taints=TAINT)], PLACED, node("n"), "TaintToleration"),
    "a departure": ([node("n"), FULL], PLACED, gone(FULL), "NodeResourcesFit"),
    "a partner": ([node("n")], pod("p", node="n", affinity=near("podAffinity")), DB, "InterPodAffinity"),
    "a claim": ([node("n"), LATE_CLASS], pod("p", node="n", volumes=DATA), claim(), "VolumeBinding"),
    "an overtaken bind": (
        [A, B, spreader("first", "a")],
        spreader("p", "a"),
        spreader("q", "b"),
        "PodTopologySpread",
    ),
}


class Watch:
    """Runs rounds at each event and each deadline. After every round it checks the snapshot."""

    def __init__(self, store=None):
        self.store = store or MemoryStore()
        self.leader = Leader(LocalLog(self.store), "shadow", Config())
        complete(self.leader.recover())
        self.found = []

    def at(self, seconds, *items):
        self.until(seconds)
        self.store.append(EVENTS, [self._event(item, seconds * 1000) for item in items])
        self._step(seconds * 1000)
        return self

    def until(self, seconds):
        while (due := self.leader.next_deadline()) is not None and due <= seconds * 1000:
            self._step(due)
        return [(found.reason, found.name, found.node, *found.rules) for found in self.found]

    def _step(self, now_ms):
        step = complete(self.leader.step(now_ms, force=True))
        self.found += [decision for decision in step.decisions if isinstance(decision, Disagreement)]
        records, copy = list(self.leader.decider.snapshot()), Shadow(Config())
        for record in records:
            copy.restore(record)
        assert list(copy.snapshot()) == records

    @staticmethod
    def _event(item, at_ms):
        if not isinstance(item, dict):
            return item
        return (gone_event if "gone" in item else seen_event)(decode_object(item["kind"], item), at_ms)


@pytest.mark.parametrize("case", SPOILERS)
def test_a_change_counts_against_a_placement_only_once_it_has_settled(case):
    cluster, change, placement, rule = SPOILERS[case]
    assert Watch().at(1, *cluster).at(99, change).at(100, placement).until(200) == []
    found = Watch().at(1, *cluster).at(50, change).at(100, placement).until(200)
    assert found == [("RuleBroken", "p", placement["spec"]["nodeName"], rule)]


@pytest.mark.parametrize("case", EXCUSES)
def test_a_late_event_excuses_a_placement_but_not_for_ever(case):
    cluster, placement, change, rule = EXCUSES[case]
    assert Watch().at(1, *cluster).at(100, placement).at(102, change).until(200) == []
    found = Watch().at(1, *cluster).at(100, placement).at(150, change).until(200)
    assert found == [("RuleBroken", "p", placement["spec"]["nodeName"], rule)]


def test_a_change_excuses_only_the_rule_that_it_touches():
    watch = Watch().at(1, node("n"), FULL).at(99, node("n", taints=TAINT)).at(100, PLACED)
    assert watch.until(200) == [("RuleBroken", "p", "n", "NodeResourcesFit")]
    assert watch.found[0].message == "Insufficient cpu"


def test_the_later_of_two_pods_that_clash_is_blamed():
    watch = Watch().at(1, node("n")).at(50, DB, pod("p", node="n", affinity=near("podAntiAffinity")))
    assert watch.until(200) == [("RuleBroken", "p", "n", "InterPodAffinity")]


def test_pods_that_a_list_shows_placed_are_not_judged():
    listing = (ListStarted(kind="Pod"), PLACED, ListEnded(kind="Pod"))
    watch = Watch().at(1, node("n", taints=TAINT)).at(50, *listing)
    assert watch.until(200) == []
    assert watch.leader.decider.totals.judged == 0


def test_only_as_many_pending_pods_are_reported_as_could_be_placed_together():
    pods = [pod("low", cpu="3"), pod("high", cpu="3", priority=5), pod("huge", cpu="9")]
    watch = Watch().at(1, node("n"), *pods, pod("gated", cpu="1m", schedulingGates=[{"name": "g"}]))
    assert watch.until(30) == []
    assert watch.until(1000) == [("LeftPending", "high", "n")]
    assert watch.leader.next_deadline() is None


def test_a_pod_that_berth_would_place_takes_no_room_from_real_placements():
    watch = Watch().at(1, node("n"), pod("waiting", cpu="4")).at(100, FULL)
    assert watch.until(200) == [("LeftPending", "waiting", "n")]
    assert watch.leader.decider.gauges()["shadow_pods_left_pending", ""] == 0


def test_room_that_comes_and_goes_is_no_disagreement():
    watch = Watch().at(1, node("n"), pod("waiting"))
    for turn in range(1, 6):
        passing = pod(f"passing-{turn}", cpu="4", node="n")
        watch.at(turn * 20, passing).at(turn * 20 + 5, gone(passing))
    assert watch.until(120) == []


def test_a_pod_that_waits_for_victims_or_a_volume_is_left_alone_and_keeps_its_room():
    nominee = pod("nominee", cpu="2") | {"status": {"nominatedNodeName": "n"}}
    chosen = claim(annotations={"volume.kubernetes.io/selected-node": "n"})
    watch = Watch().at(
        1, node("n"), LATE_CLASS, chosen, nominee, pod("mounting", cpu="2", volumes=DATA), pod("p")
    )
    assert watch.until(200) == []


def test_the_report_and_the_replay_of_a_log(tmp_path):
    watch = Watch(FileStore(tmp_path, writable=True)).at(
        1, node("n"), node("m", cpu="1"), FULL, pod("waiting")
    )
    watch.at(50, PLACED).at(100, pod("waiting", node="m")).until(200)
    watch.store.close()
    report = json.loads(berth("shadow", tmp_path, "-o", "json", status=1).stdout)
    assert (report["judged"], report["ruleBroken"], report["leftPending"]) == (3, 1, 1)
    assert [(found["pod"], found["ended"]) for found in report["disagreements"]] == [
        ("default/waiting", "1970-01-01T00:01:40Z"),
        ("default/p", None),
    ]
    assert (
        "default/p (default-scheduler) on n: Insufficient cpu" in berth("shadow", tmp_path, status=1).stdout
    )
    assert "Placements judged: 1\n" in berth("shadow", "--log", tmp_path, "--from", "90s").stdout
    berth("replay", tmp_path)


def test_a_shadow_that_starts_from_a_schedulers_snapshot_drops_its_assumptions():
    store = MemoryStore()
    store.append(EVENTS, [Watch._event(item, 0) for item in (node("n"), manifests.pod("assumed"))])
    scheduler = Leader(LocalLog(store), "scheduler", Config())
    complete(scheduler.recover())
    assert complete(scheduler.step(0)).decisions
    complete(scheduler.snapshot())
    assert Watch(store).until(100) == [("LeftPending", "assumed", "n")]


def test_a_log_without_a_shadow_is_refused(tmp_path):
    store = FileStore(tmp_path, writable=True)
    store.append(EVENTS, [ListStarted(kind="Pod")])
    store.close()
    assert "berth run --shadow" in berth("shadow", tmp_path, status=2).stderr


@pytest.mark.parametrize("service", ["sink", "evictor", "autoscaler", "admission"])
def test_shadow_mode_refuses_services_that_act(service, tmp_path):
    result = berth("run", "--shadow", service, "--log", tmp_path, "--kubeconfig", tmp_path / "none", status=2)
    assert f"cannot run {service}" in result.stderr
