"""The source holds outcomes against the cluster, since one may have been undone by a restore."""

import asyncio

from berth.bus.topics import EVENTS
from berth.model.commands import Bind, Evict
from berth.model.events import ProducerClaimed, outcome_of
from berth.model.pods import Pod
from berth.source import pods
from tests.support.live_manifests import pod
from tests.support.sources import running_source
from tests.support.waiting import eventually


async def test_only_an_outcome_that_the_pod_does_not_show_leads_to_new_lists(api, monkeypatch):
    monkeypatch.setattr(pods, "CONFIRM_SECONDS", 0.1)
    made = api.create_all([pod("bound", nodeName="n"), pod("waiting")])
    uids = {item["metadata"]["name"]: item["metadata"]["uid"] for item in made}

    def outcome(kind, name, reason=""):
        extra = {"reason": "Preemption"} if kind is Evict else {}
        command = kind(id=name, at_ms=0, uid=uids[name], namespace="default", name=name, node="n", **extra)
        return outcome_of(command, 0, reason)

    async with running_source(api.kubeconfig) as source:
        await source.latest(Pod, "waiting")
        await source.context.log.append(EVENTS, [outcome(Bind, "bound"), outcome(Bind, "waiting", "Refused")])
        await asyncio.sleep(2)
        assert len(source.events(ProducerClaimed)) == 1
        for claims, untrue in enumerate((outcome(Bind, "waiting"), outcome(Evict, "bound")), 2):
            await source.context.log.append(EVENTS, [untrue])
            await eventually(lambda claims=claims: len(source.events(ProducerClaimed)) == claims)
