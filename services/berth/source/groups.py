"""Publishes node groups, which are put together from up to four watches."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import Generic, TypeVar

import msgspec
import structlog

from berth.config.settings import Config
from berth.hosting.racing import first_of
from berth.kube import cluster_api, local_groups
from berth.kube.calls import CONFIG_MAPS, NODES, Json, Reply
from berth.kube.client import Client
from berth.kube.watch import Watch
from berth.model.errors import InputError
from berth.model.objects import KINDS, NodeGroup
from berth.source.group_objects import cluster_group, local_group, membership
from berth.source.mirror import address_of
from berth.source.publisher import Publisher

KIND = KINDS[NodeGroup]
_DISCOVERY_SECONDS = 5

T = TypeVar("T")
log = structlog.get_logger()


class _Table(Generic[T]):
    """A `Follower` that keeps what `extract` makes of each object. A list takes effect when it is whole."""

    def __init__(
        self,
        kind: str,
        extract: Callable[[Json], T | None],
        publisher: Publisher,
        changed: Callable[[], None],
    ) -> None:
        self._kind = kind
        self._extract = extract
        self._publisher = publisher
        self._changed = changed
        self._filling: dict[str, T] = {}
        self.rows = self._filling
        self.listed = False

    def list_started(self) -> None:
        self._filling = {}

    def seen(self, raw: bytes) -> None:
        address = address_of(raw)
        try:
            row = self._extract(msgspec.json.decode(raw))
        except (InputError, msgspec.DecodeError, AttributeError, TypeError) as error:
            self._publisher.malformed(self._kind, InputError(f"{address.namespace}/{address.name}: {error}"))
            row = None
        self._set(address.uid, row)

    def deleted(self, raw: bytes) -> None:
        self._set(address_of(raw).uid, None)

    def list_ended(self) -> None:
        self.rows, self.listed = self._filling, True
        self._changed()

    def connected(self) -> None:
        self._publisher.connected(self._kind)

    def failed(self, reply: Reply) -> None:
        self._publisher.failed(self._kind, reply)

    def _set(self, uid: str, row: T | None) -> None:
        before = self._filling.pop(uid, None)
        if row is not None:
            self._filling[uid] = row
        if row != before and self._filling is self.rows:
            self._changed()


class Groups:
    def __init__(self, config: Config, client: Client, publisher: Publisher) -> None:
        self._config = config
        self._client = client
        self._publisher = publisher
        self._local = _Table(
            CONFIG_MAPS.kind, lambda found: local_group(found, config), publisher, self._publish
        )
        self._deployments = _Table("MachineDeployment", cluster_group, publisher, self._publish)
        self._machines = _Table("Machine", membership, publisher, self._publish)
        self._nodes = _Table("MachineNode", cluster_api.node_link, publisher, self._publish)
        self._local.listed = not config.node_groups
        for table in (self._deployments, self._machines, self._nodes):
            table.listed = not config.autoscaler.cluster_api
        self._verdict: tuple[str, str] | None = None
        self._names: dict[str, str] | None = None

    def loops(self) -> list[Coroutine[None, None, None]]:
        loops = [self._follow_cluster_api()] if self._config.autoscaler.cluster_api else []
        if self._config.node_groups:
            drain = self._publisher.batcher.drain
            loops.append(Watch(self._client, CONFIG_MAPS, self._local, drain, local_groups.NAMESPACE).run())
        return loops

    async def _follow_cluster_api(self) -> None:
        while not (reply := await self._client.send(cluster_api.DISCOVERY)).ok:
            if reply.status != 404:
                self._deployments.failed(reply)
            elif not self._machines.listed:
                # The scheduler waits for this kind's list too, and must not wait for an installation.
                log.warning("autoscaler.clusterApi is on, but the cluster does not serve Cluster API")
                self._deployments.connected()
                self._deployments.list_ended()
                self._machines.list_ended()
                self._nodes.list_ended()
            await asyncio.sleep(_DISCOVERY_SECONDS)
        deployments, machines = cluster_api.resources(reply)
        drain = self._publisher.batcher.drain
        await first_of(
            Watch(self._client, NODES, self._nodes, drain).run(),
            Watch(self._client, deployments, self._deployments, drain).run(),
            Watch(self._client, machines, self._machines, drain).run(),
        )

    def _own_cluster(self) -> str:
        settings = self._config.autoscaler
        machines = (link for link, _ in self._machines.rows.values())
        cluster, doubt = verdict = cluster_api.own_cluster(
            settings.cluster, machines, self._nodes.rows.values()
        )
        if settings.cluster_api and verdict != self._verdict:
            if doubt:
                log.warning("no MachineDeployment is scaled", cause=doubt)
            else:
                log.info("following the MachineDeployments of one Cluster", cluster=cluster)
        self._verdict = verdict
        return cluster

    def _publish(self) -> None:
        if not all(table.listed for table in (self._local, self._deployments, self._machines, self._nodes)):
            return
        own, members = self._own_cluster(), defaultdict(list)
        for link, group_name in self._machines.rows.values():
            if link.cluster == own:
                members[group_name].append(link.node)
        groups = self._local.rows | {
            uid: group for uid, (cluster, group) in self._deployments.rows.items() if own and cluster == own
        }
        if self._names is None:
            self._publisher.list_started(KIND)
        for uid, name in (self._names or {}).items():
            if uid not in groups:
                self._publisher.gone(KIND, uid, name)
        for group in groups.values():
            self._publisher.seen(msgspec.structs.replace(group, members=tuple(sorted(members[group.name]))))
        if self._names is None:
            self._publisher.list_ended(KIND)
        self._names = {uid: group.name for uid, group in groups.items()}
