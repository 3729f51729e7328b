"""The source as `berth run` hosts it."""

import asyncio
import contextlib

from berth.hosting.context import Context
from berth.hosting.racing import first_of
from berth.kube.calls import DAEMON_SETS, NODES, SCHEDULING_RESOURCES
from berth.kube.client import connect
from berth.kube.watch import Watch
from berth.model.rounds import AUTOSCALER
from berth.source import groups
from berth.source.mirror import Mirror
from berth.source.publisher import Publisher
from berth.source.usage import Kubelets, Poller

_DRAIN_SECONDS = 5


async def serve(context: Context) -> None:
    config = context.config
    scaling = AUTOSCALER in config.deciders
    resources = (*SCHEDULING_RESOURCES, DAEMON_SETS) if scaling else SCHEDULING_RESOURCES
    publisher = Publisher(context, [resource.kind for resource in resources] + [groups.KIND] * scaling)
    mirrors = {resource: Mirror(resource.kind, publisher) for resource in resources}
    async with connect(context.kubeconfig, context.kube_context) as client:
        # Deciders wait for the lists that a claim announces, so it is made only once they can follow.
        await client.check()
        await publisher.claim()
        readers = groups.Groups(config, client, publisher).loops()
        if config.eviction is not None:
            mirrors[NODES] = kubelets = Kubelets(publisher)
            readers.append(Poller(context, config.eviction, client, kubelets, publisher).run())
        drain = publisher.batcher.drain
        readers += [Watch(client, resource, mirror, drain).run() for resource, mirror in mirrors.items()]

        async def read_until_stopped() -> None:
            await first_of(context.stop.wait(), *readers)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(drain(down_to=0), _DRAIN_SECONDS)

        await first_of(publisher.batcher.run(), publisher.until_replaced(), read_until_stopped())
