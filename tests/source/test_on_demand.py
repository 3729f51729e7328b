"""On a real API server, groups reach the log only when they are Berth's."""

import asyncio

import pytest

from berth.bus.formats import version_of
from berth.model import keys
from berth.model.groups import CoschedulingGroup, PodGroup, PriorityClass, VolcanoGroup
from berth.model.pods import Pod
from berth.source import on_demand
from tests.support.groups import COSCHEDULING, VOLCANO, create_group, install_crd, joining, path_of, pod_group
from tests.support.live_manifests import pod
from tests.support.sources import running_source
from tests.support.waiting import eventually

LOOK_SECONDS = 0.1


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(on_demand, "UNCLAIMED_SECONDS", LOOK_SECONDS)


async def test_other_schedulers_groups_leave_the_log_as_the_first_release_can_read_it(api):
    for version in (COSCHEDULING, VOLCANO):
        install_crd(api, version)
    api.create(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "x"}, "value": 7}
    )
    api.create(pod("volcano", scheduler="default-scheduler", labels={"app": "volcano-scheduler"}))
    api.create(pod("theirs", scheduler="other", **joining("coscheduling", "theirs")))
    create_group(api, pod_group(COSCHEDULING, "theirs", minMember=1))
    create_group(api, pod_group(VOLCANO, "podless", minMember=1, priorityClassName="x"))
    async with running_source(api.kubeconfig) as source:
        await source.ready()
        api.request("DELETE", path_of(COSCHEDULING, "theirs"))
        api.create(pod("plain"))
        await source.latest(Pod, "plain")
        await asyncio.sleep(5 * LOOK_SECONDS)
        assert {version_of(event).format for event in source.events()} == {1}

        create_group(api, pod_group(COSCHEDULING, "ours", minMember=2))
        api.create(pod("ours", **joining("coscheduling", "ours")))
        assert (await source.latest(CoschedulingGroup, "ours")).minimum == 2
        create_group(api, pod_group(VOLCANO, "given", annotations={keys.GROUP_SCHEDULER: "berth"}))
        await source.latest(VolcanoGroup, "given")
        assert {group.name for group in source.items(PodGroup)} == {"ours", "given"}

        api.delete("Pod", "volcano")
        await source.latest(VolcanoGroup, "podless")
        await eventually(lambda: [each.value for each in source.items(PriorityClass)] == [7])
