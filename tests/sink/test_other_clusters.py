"""A management cluster holds the Cluster API objects of many clusters. Berth touches only its own."""

import json

import pytest
from click.testing import CliRunner
from structlog.testing import capture_logs

from berth.cli.main import berth
from berth.config.validation import build_config, config_warnings
from berth.kube import cluster_api
from berth.kube.client import connect
from berth.model.commands import ScaleGroup
from berth.model.errors import InputError
from berth.model.events import ObjectGone
from berth.model.objects import NodeGroup
from tests.support import cluster_api as capi
from tests.support.accounts import least_privilege
from tests.support.sinks import Bench, command
from tests.support.sources import running_source
from tests.support.waiting import eventually

# One neighbour shares this cluster's namespace, the other its name. All three have a node named n1.
GROUPS = {"default/ours": capi.CLUSTER, "default/theirs": "default/there", "far/ours": "far/here"}


@pytest.fixture
def fleet(api):
    capi.install(api)
    for group, cluster in GROUPS.items():
        name = group.partition("/")[2]
        capi.add_deployment(api, name, 3, limits=(2, 5), cluster=cluster)
        capi.add_machine(api, f"{name}-1", name, "n1", cluster)
    return api


def settings(cluster):
    return {"autoscaler": {"clusterApi": True} | ({"cluster": cluster} if cluster else {})}


def stored(api, plural):
    items = api.request("GET", f"{capi.ROOT}/{plural}")["items"]
    return {"{namespace}/{name}".format_map(item["metadata"]): item for item in items}


def doctors_finding(api, tmp_path, named):
    (tmp_path / "config.json").write_text(json.dumps(settings(named)))
    options = [
        "--log",
        tmp_path / "log",
        "--kubeconfig",
        api.kubeconfig,
        "--config",
        tmp_path / "config.json",
    ]
    result = CliRunner().invoke(berth, ["doctor", *map(str, options), "-o", "json"], catch_exceptions=False)
    (finding,) = (check for check in json.loads(result.stdout)["checks"] if check["check"] == "node groups")
    return finding["status"], finding["detail"]


@pytest.mark.parametrize("named", [capi.CLUSTER, ""])
async def test_the_sink_scales_only_its_own_cluster_and_not_below_the_minimum(fleet, tmp_path, named):
    config, before = build_config(settings(named)), stored(fleet, "machinedeployments")
    async with (
        connect(least_privilege(fleet, "sink", config, tmp_path)) as client,
        Bench(client, config).running() as sink,
    ):

        async def scale(group, size, **fields):
            order = command(ScaleGroup, provider="clusterapi", group=group, size=size, **fields)
            return (await sink.apply(order)).reason

        # The name of a node proves nothing, and nor does a Cluster's name in another management cluster.
        capi.add_node(fleet, "n1", providerID="test://elsewhere")
        if not named:
            assert await scale("default/ours", 4) == "OutOfScope"
            capi.add_machine(fleet, "control", "", "control")
            capi.add_node(fleet, "control")
        for group in ("default/theirs", "far/ours"):
            assert await scale(group, 4) == "OutOfScope"
            assert await scale(group, 2, reason="ScaleDown", remove=("n1",)) == "OutOfScope"
        for reason in ("ScaleUp", "ScaleDown", "ProvisionTimeout"):
            assert await scale("default/ours", 1, reason=reason) == "OutOfScope"
        assert stored(fleet, "machinedeployments") == before
        assert await scale("default/ours", 2, reason="ScaleDown", remove=("n1",)) == ""
    sizes = {name: item["spec"]["replicas"] for name, item in stored(fleet, "machinedeployments").items()}
    assert sizes == {"default/ours": 2, "default/theirs": 3, "far/ours": 3}
    marks = {
        name: item["metadata"].get("annotations", {}) for name, item in stored(fleet, "machines").items()
    }
    assert [name for name in marks if cluster_api.DELETE_ANNOTATION in marks[name]] == ["default/ours-1"]


async def test_the_source_publishes_the_named_clusters_groups_until_the_nodes_contradict_it(fleet, tmp_path):
    config = build_config(settings(capi.CLUSTER))
    capi.add_machine(fleet, "mislabelled", "ours", "n2", "default/there")
    async with running_source(least_privilege(fleet, "source", config, tmp_path), config) as source:
        await source.ready()
        group = await source.latest(NodeGroup, "default/ours")
        assert (group.members, source.items(NodeGroup)) == (("n1",), [group])
        capi.add_node(fleet, "n1", "far/here")
        assert (await eventually(lambda: source.events(ObjectGone)))[0].uid == group.uid
        assert source.items(NodeGroup) == [group]


async def test_with_no_name_the_source_gets_ready_and_publishes_nothing_until_a_node_is_proof(
    fleet, tmp_path
):
    config = build_config(settings(""))
    with capture_logs() as lines:
        async with running_source(least_privilege(fleet, "source", config, tmp_path), config) as source:
            await source.ready()
            assert any("autoscaler.cluster" in line.get("cause", "") for line in lines)
            assert source.items(NodeGroup) == []
            capi.add_node(fleet, "n1")
            group = await source.latest(NodeGroup, "default/ours")
            assert source.items(NodeGroup) == [group]


def test_doctor_says_which_cluster_is_scaled_or_why_none_is(fleet, tmp_path):
    status, detail = doctors_finding(fleet, tmp_path, "")
    assert status == "failed" and "no node here proves it" in detail
    assert doctors_finding(fleet, tmp_path, "default/misspelt")[0] == "warning"
    capi.add_node(fleet, "n1")
    found = "the Cluster default/here has 1 MachineDeployment(s) to scale"
    assert doctors_finding(fleet, tmp_path, "") == ("ok", found)
    status, detail = doctors_finding(fleet, tmp_path, "far/here")
    assert status == "failed" and "nodes belong to default/here" in detail


def test_nodes_of_two_clusters_prove_neither():
    links = [cluster_api.Link(cluster, cluster, "id") for cluster in ("a/a", "b/b")]
    assert cluster_api.own_cluster("", links, links)[0] == ""


def test_the_configuration_warns_of_a_missing_name_and_refuses_one_without_a_namespace():
    assert "set autoscaler.cluster" in config_warnings(build_config(settings("")))[0]
    assert config_warnings(build_config(settings(capi.CLUSTER))) == ()
    for name in ("here", "a/b/c", "/here", "default/Here"):
        with pytest.raises(InputError, match=r"autoscaler\.cluster: .* namespace/name"):
            build_config(settings(name))
