"""Kinds that are absent or forbidden, on a real API server, and what a new row of the table brings."""

import json

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from berth.cli.main import berth
from berth.config.settings import Config
from berth.config.text import Document
from berth.kube.decode import kinds, objects
from berth.kube.decode.metadata import Manifest
from berth.kube.decode.precautions import distrust_namespace_labels
from berth.kube.permissions import needed
from berth.model.commands import Bind, Evict
from berth.model.errors import InputError
from berth.model.objects import KINDS, Budget
from berth.model.pods import Pod, PodSpec, PodTerm
from berth.model.selectors import Requirement, Selector
from berth.model.storage import StorageClass, StorageDriver
from berth.scheduler.decider import Scheduler
from berth.simulation.files.entries import Contents
from berth.source import coverage, service
from tests.support.accounts import least_privilege
from tests.support.live_manifests import node, pod
from tests.support.sources import running_source
from tests.support.waiting import eventually, wait_until

GROUPS = ("one.example.com", "two.example.com")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(coverage, "SURVEY_SECONDS", 0.3)
    monkeypatch.setattr(coverage, "SECOND_LOOK_SECONDS", 0.1)
    monkeypatch.setattr(service, "CHECK_SECONDS", 0.5)


@pytest.fixture
def widgets():
    """Two rows for kinds that are both called Widget. They borrow model types, to need no new schema."""

    def row(model, group):
        def build(manifest, offline):
            return model(manifest.metadata.name, manifest.metadata.uid)

        return kinds.Kind(model, "Widget", "widgets", Manifest, build, group, ("v2", "v1beta1"))

    before = list(kinds.TABLE)
    others = [kind for kind in before if kind.model not in (StorageClass, StorageDriver)]
    kinds.TABLE[:] = [*others, row(StorageClass, GROUPS[0]), row(StorageDriver, GROUPS[1])]
    objects._row.cache_clear()
    yield
    kinds.TABLE[:] = before
    objects._row.cache_clear()


def scheduler_of(source):
    scheduler = Scheduler(Config())
    for event in source.events():
        scheduler.apply(event)
    return scheduler


def decisions(source, kind):
    return sorted(made.name for made in scheduler_of(source).decide(1, 100) if isinstance(made, kind))


def doctor(kubeconfig, tmp_path):
    arguments = ["doctor", "source", "--log", str(tmp_path / "log"), "--kubeconfig", kubeconfig, "-o", "json"]
    return {
        check["check"]: check for check in json.loads(CliRunner().invoke(berth, arguments).stdout)["checks"]
    }


def set_rules(api, change):
    role = api.get("ClusterRole", "test-source")
    api.patch("ClusterRole", "test-source", {"rules": change(role["rules"])})
    return role["rules"]


def test_the_table_has_one_row_for_each_kind_and_says_what_its_loss_means():
    assert sorted(kind.name for kind in kinds.TABLE) == sorted(set(KINDS.values()) - {"NodeGroup"})
    assert all(kind.if_forbidden or kind.required_for == kinds.SCHEDULING for kind in kinds.TABLE)


def test_a_row_is_all_that_permissions_and_files_need(widgets):
    assert [need.group for need in needed("source", Config()) if need.resource == "widgets"] == list(GROUPS)
    contents = Contents()
    versions = (*(f"{group}/v2" for group in GROUPS), "three.example.com/v2", "apps/v1")
    contents.add_file(Document({"apiVersion": version, "kind": "Widget"}, "file", 1) for version in versions)
    assert [entry.kind for entry in contents.entries] == [KINDS[StorageClass], KINDS[StorageDriver]]
    with pytest.raises(InputError, match=r"needs an apiVersion in one.example.com or two.example.com"):
        contents.add_file([Document({"kind": "Widget"}, "file", 1)])


async def test_a_kind_is_followed_from_when_its_crd_is_installed_until_it_is_removed(api, widgets, tmp_path):
    group, name = GROUPS[1], f"widgets.{GROUPS[1]}"
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
    }
    kubeconfig = least_privilege(api, "source", Config(), tmp_path)
    # A role from before the row was added is refused the first group, which must still count as absent.
    set_rules(api, lambda rules: [rule for rule in rules if rule["apiGroups"] != [GROUPS[0]]])
    async with running_source(kubeconfig) as source:
        await source.ready()
        await eventually(lambda: not scheduler_of(source).world.producers.awaited)
        api.create(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": name},
                "spec": spec,
            }
        )
        await eventually(
            lambda: api.get("CustomResourceDefinition", name).get("status", {}).get("conditions")
        )
        path = f"/apis/{group}/v1beta1"
        await eventually(lambda: api._unless_missing("GET", path))
        api.request(
            "POST",
            f"{path}/widgets",
            {"apiVersion": f"{group}/v1beta1", "kind": "Widget", "metadata": {"name": "w"}},
        )
        await source.latest(StorageDriver, "w")
        assert not scheduler_of(source).world.all(StorageClass)
        lists = source.context.metrics.registry.get_sample_value
        api.delete("CustomResourceDefinition", name)
        await eventually(lambda: (lists("berth_source_fresh_starts_total", {"cause": "kinds"}) or 0) >= 2)
        await source.ready()
        await eventually(lambda: not scheduler_of(source).world.producers.awaited)
        assert not scheduler_of(source).world.all(StorageDriver)


async def test_forbidden_kinds_hold_back_only_what_depends_on_them_until_they_are_granted(api, tmp_path):
    api.create(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "high"},
            "value": 9,
        }
    )
    disk = [
        {"name": "d", "iscsi": {"targetPortal": "127.0.0.1", "iqn": "iqn.2001-04.com.example:d", "lun": 0}}
    ]
    api.create_all([node("n", cpu="4"), pod("victim", cpu="3", nodeName="n")])
    api.create_all(
        [pod("plain"), pod("disk", volumes=disk), pod("urgent", cpu="2", priorityClassName="high")]
    )
    kubeconfig = least_privilege(api, "source", Config(), tmp_path)

    def withhold(rules):
        rules = [rule for rule in rules if rule["resources"] != ["poddisruptionbudgets"]]
        return [rule | {"verbs": ["list"]} if rule["resources"] == ["csinodes"] else rule for rule in rules]

    everything = set_rules(api, withhold)
    async with running_source(kubeconfig) as source:
        trouble = "may not list and watch PodDisruptionBudget, so no pod is preempted or evicted"
        await eventually(lambda: trouble in source.context.trouble and "CSINode" in source.context.trouble)
        await eventually(lambda: decisions(source, Bind) == ["plain"])
        world = scheduler_of(source).world
        victim = world.pods.named("default/victim").pod
        assert (decisions(source, Evict), world.budgets.violators([victim])) == ([], [victim])
        assert "may not read CSINode" in world.pods.named("default/disk").pod.spec.unsupported[0]

        set_rules(api, lambda _: everything)
        await eventually(lambda: decisions(source, Evict) == ["victim"])
        await source.ready()
        world = scheduler_of(source).world
        assert (world.all(Budget), world.pods.named("default/disk").pod.spec.unsupported) == ([], ())

        set_rules(api, withhold)
        await eventually(lambda: trouble in source.context.trouble and scheduler_of(source).world.all(Budget))


def test_doctor_says_what_a_forbidden_kind_costs_and_asks_nothing_for_an_absent_one(api, widgets, tmp_path):
    kubeconfig = least_privilege(api, "source", Config(), tmp_path)
    set_rules(
        api,
        lambda rules: [
            rule for rule in rules if rule["resources"][0] not in ("widgets", "nodes", "csinodes")
        ],
    )
    checks = wait_until(
        lambda: (
            (found := doctor(kubeconfig, tmp_path))["source permissions"]["fix"].count("Without") == 2
            and found
        )
    )
    assert "widgets" not in checks["source permissions"]["detail"]
    assert (
        "Without nodes, nothing is scheduled. Without csinodes, pods with claims"
        in checks["source permissions"]["fix"]
    )
    assert (checks["kinds"]["status"], "not served" in checks["kinds"]["detail"]) == ("ok", True)


def test_without_namespaces_a_running_pod_repels_everywhere_and_a_waiting_one_is_refused():
    term = PodTerm("zone", Selector(), namespace_selector=Selector((Requirement("team", "Exists"),)))
    waiting = Pod("p", "p", spec=PodSpec(anti_affinity=(term,)))
    running = distrust_namespace_labels(replace(waiting, node="n"), "Namespace")
    assert (running.spec.anti_affinity[0].namespace_selector, running.spec.unsupported) == (Selector(), ())
    assert distrust_namespace_labels(waiting, "Namespace").spec.unsupported
    assert distrust_namespace_labels(Pod("q", "q"), "Namespace") == Pod("q", "q")
