"""Takes an unneeded node through its phases: timed, tainted, emptied and removed, or else given back."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from berth.autoscaler.blockers import InGang, blocker, given_up_ms, tenants
from berth.autoscaler.groups import Group
from berth.autoscaler.sizes import resize
from berth.autoscaler.unneeded import Candidate
from berth.config.settings import ScaleDown
from berth.model.commands import SCALE_DOWN, Evict, TaintNode
from berth.model.events import SOURCE_PRODUCER, Outcome
from berth.model.nodes import Node
from berth.model.objects import key_of
from berth.model.pods import Pod
from berth.model.scaling import DRAINING, LOCAL, NEEDED, REMOVING, UNDONE, UNNEEDED, Drain
from berth.policy.readiness import has_drain_taint
from berth.state.decider import Outbox
from berth.state.journal import Table
from berth.state.world import World

REST_MS = 180_000
MAX_PAUSE_AFTER_GROWTH_MS = 600_000
# So many nodes that hold pods are drained at once, or a tenth of the cluster if that is more.
OCCUPIED_DRAINS = 10
# A node that was emptied in time may wait this much longer for its group to be ready to shrink.
_REMOVAL_MS = 60_000


class _Batch:
    """A node joins others only if no budget would make one of them wait for another."""

    def __init__(self, world: World) -> None:
        self._budgets = world.budgets
        self._most = max(OCCUPIED_DRAINS, world.cluster.nodes.count // 10)
        self._nodes = 0
        self._spent: Counter[str] = Counter()
        self._overdrawn = False

    def admit(self, movers: list[Pod]) -> bool:
        budgets = self._budgets
        spends = Counter(
            key_of(b) for pod in movers for b in budgets.covering(pod) if pod.name not in b.disrupted
        )
        overdraws = any(self._spent[key] + n > budgets.remaining_of(key) for key, n in spends.items())
        if self._nodes and (self._nodes >= self._most or self._overdrawn or overdraws):
            return False
        self._nodes, self._overdrawn = self._nodes + 1, overdraws
        self._spent.update(spends)
        return True


class Drains:
    def __init__(self, world: World, in_gang: InGang) -> None:
        self.by_node: Table[Drain] = Table(world.journal)
        self._world = world
        self._in_gang = in_gang

    def put(self, drain: Drain) -> None:
        self.by_node.put(drain.node, None if drain.phase == NEEDED else drain)

    def failed(self, outcome: Outcome) -> None:
        problem = f"{outcome.command_type} failed: {outcome.message or outcome.reason}"
        for drain in self.by_node:
            if drain.command_id and drain.command_id == outcome.command_id:
                self.put(replace(drain, phase=DRAINING, problem=problem))

    def call_off(self, groups: list[Group], problem: str) -> None:
        """The next review undoes each drain under way, unless its node may still be removed."""
        by_name = {group.name: group for group in groups}
        for drain in self.by_node:
            if drain.phase == DRAINING or (
                drain.phase == REMOVING and self._is_kept(by_name.get(drain.group))
            ):
                self.put(replace(drain, phase=DRAINING, problem=problem))

    def removing(self) -> set[str]:
        return {drain.node for drain in self.by_node if drain.phase == REMOVING and self._node(drain)}

    def timers(self, groups: list[Group]) -> Iterator[int]:
        settings, by_name = self._world.config.scale_down, {group.name: group for group in groups}
        for uid in self._world.pods.leaving if settings else ():
            yield given_up_ms(self._world, self._world.pods.by_uid[uid].pod)
        for drain in self.by_node:
            node, group = self._node(drain), by_name.get(drain.group)
            if drain.phase == UNDONE:
                yield drain.since_ms + REST_MS
            elif settings and node and group and drain.phase == UNNEEDED:
                yield _ripe_ms(settings, drain, node, group)
            elif node and group and drain.phase == REMOVING:
                yield drain.since_ms + group.spec.provision_ms
            elif settings and drain.phase == DRAINING:
                yield _stalled_ms(settings, drain)
                yield _stalled_ms(settings, drain) + _REMOVAL_MS
                yield from (state.retry_ms for state in self._world.pods_on(drain.node))

    def review(self, outbox: Outbox, groups: list[Group]) -> None:
        """Forgets what is over, and undoes each drain that cannot go on."""
        settings = self._world.config.scale_down
        members = {node.name: (node, group) for group in groups for node in group.members}
        by_name = {group.name: group for group in groups}
        for drain in self.by_node:
            node = self._node(drain)
            group = members[drain.node][1].name if drain.node in members else ""
            orphaned = settings is None or group != drain.group
            if node is None or (drain.phase == UNNEEDED and orphaned):
                outbox.add(replace(drain, phase=NEEDED, since_ms=outbox.now_ms))
            elif drain.phase == UNDONE and outbox.now_ms >= drain.since_ms + REST_MS:
                if has_drain_taint(node):
                    self._undo(outbox, drain, drain.problem)
                else:
                    outbox.add(replace(drain, phase=NEEDED, since_ms=outbox.now_ms))
            elif drain.phase == REMOVING:
                left = by_name.get(drain.group)
                if left and outbox.now_ms >= drain.since_ms + left.spec.provision_ms and self._is_kept(left):
                    self._undo(outbox, drain, "the provider is not removing the node")
            elif drain.phase == DRAINING:
                if settings is None or orphaned:
                    self._undo(outbox, drain, "scale-down no longer applies to the node")
                elif cause := self._obstacle(settings, drain, node, outbox.now_ms):
                    self._undo(outbox, drain, cause)
        for node, owner in members.values() if settings else ():
            if node.taints and has_drain_taint(node) and node.name not in self.by_node:
                self._undo(outbox, _drain(node, owner, UNDONE, outbox), "no drain of the node is known")

    def track(self, outbox: Outbox, unneeded: dict[str, Candidate], cause: str) -> None:
        """Starts and stops the nodes' timers. A drain of any other node is undone, with the cause given."""
        for drain in self.by_node:
            if drain.phase == UNNEEDED and drain.node not in unneeded:
                outbox.add(replace(drain, phase=NEEDED, since_ms=outbox.now_ms))
            elif drain.phase == DRAINING and drain.node not in unneeded:
                self._undo(outbox, drain, cause)
        for name, candidate in unneeded.items():
            if name not in self.by_node:
                outbox.add(_drain(candidate.node, candidate.group, UNNEEDED, outbox))

    def begin(self, outbox: Outbox, settings: ScaleDown, unneeded: dict[str, Candidate]) -> None:
        """Taints the nodes whose time is up. Occupied ones go in batches, each after the last has emptied."""
        under_way = [drain for drain in self.by_node if drain.phase == DRAINING]
        leaving = Counter(drain.group for drain in under_way)
        busy = any(
            tenants(self._world, node, outbox.now_ms) for drain in under_way if (node := self._node(drain))
        )
        batch = _Batch(self._world)
        for node, group, movers in unneeded.values():
            drain = self.by_node.get(node.name)
            if not drain or drain.phase != UNNEEDED or outbox.now_ms < _ripe_ms(settings, drain, node, group):
                continue
            if len(group.members) - leaving[group.name] <= group.spec.min_size or not _is_steady(group):
                continue
            # Pods that are ending anyway are waited for before the drain's own time starts to run.
            if len(tenants(self._world, node, outbox.now_ms)) > len(movers) or (
                movers and (busy or not batch.admit(movers))
            ):
                continue
            leaving[group.name] += 1
            message = f"unneeded for {(outbox.now_ms - drain.since_ms) / 1000:g} s"
            command = outbox.command(TaintNode, node=node.name, uid=node.uid, tainted=True, message=message)
            outbox.add(replace(drain, phase=DRAINING, since_ms=outbox.now_ms, command_id=command.id))

    def advance(self, outbox: Outbox, settings: ScaleDown, groups: list[Group]) -> None:
        """Empties the tainted nodes, and removes the empty ones.

        This decider reads no event before the scheduler has, and reads that round's commands with it. So
        where a taint shows, every bind that did not know of it shows too, and none can follow.
        """
        emptied: dict[str, list[Drain]] = {}
        for drain in self.by_node:
            node = self._node(drain)
            if drain.phase != DRAINING or node is None or not has_drain_taint(node):
                continue
            if tenants(self._world, node, outbox.now_ms):
                self._evict(outbox, node, drain, _stalled_ms(settings, drain))
            elif not any(state.bind_id for state in self._world.pods_on(node.name)):
                emptied.setdefault(drain.group, []).append(drain)
        for group in groups:
            drains = emptied.get(group.name, [])[: max(0, len(group.members) - group.spec.min_size)]
            if drains and _is_steady(group):
                names = tuple(drain.node for drain in drains)
                message = f"{len(names)} unneeded node(s) are empty"
                command = resize(outbox, group, group.size - len(names), SCALE_DOWN, message, names)
                for drain in drains:
                    outbox.add(replace(drain, phase=REMOVING, since_ms=outbox.now_ms, command_id=command.id))

    def _node(self, drain: Drain) -> Node | None:
        node = self._world.get(Node, drain.node)
        return node if node is not None and node.uid == drain.uid else None

    def _is_kept(self, group: Group | None) -> bool:
        """Whether the provider has lost the smaller size that it was given, as in a restore of etcd."""
        if group is None or group.state.requests:
            return False
        if (report := group.spec.report) is None:
            return self._world.producers.has_claim(SOURCE_PRODUCER)
        return group.state.granted is None and report.size > len(group.members)

    def _obstacle(self, settings: ScaleDown, drain: Drain, node: Node, now_ms: int) -> str:
        states = tenants(self._world, node, now_ms)
        if cause := drain.problem or blocker(self._world, self._in_gang, node, states):
            return cause
        if now_ms >= _stalled_ms(settings, drain) + (0 if states else _REMOVAL_MS):
            return f"the drain did not finish within {settings.drain_seconds:g} s"
        return ""

    def _evict(self, outbox: Outbox, node: Node, drain: Drain, expires_ms: int) -> None:
        message = f"node {node.name} is underused, and is being removed from group {drain.group}"
        for state in tenants(self._world, node, outbox.now_ms):
            ready = state.pod.node and not state.leaving and state.retry_ms <= outbox.now_ms
            if ready and not self._world.budgets.violators((state.pod,)):
                outbox.about(
                    state.pod,
                    Evict,
                    node=node.name,
                    reason=SCALE_DOWN,
                    message=message,
                    expires_ms=expires_ms,
                )

    def _undo(self, outbox: Outbox, drain: Drain, cause: str) -> None:
        outbox.command(TaintNode, node=drain.node, uid=drain.uid, tainted=False, message=cause)
        outbox.add(replace(drain, phase=UNDONE, since_ms=outbox.now_ms, command_id="", problem=cause))


def _drain(node: Node, group: Group, phase: str, outbox: Outbox) -> Drain:
    return Drain(node=node.name, uid=node.uid, group=group.name, phase=phase, since_ms=outbox.now_ms)


def _ripe_ms(settings: ScaleDown, drain: Drain, node: Node, group: Group) -> int:
    after_ms = round(settings.after_seconds * 1000)
    ripe_ms = max(drain.since_ms + after_ms * (1 if node.ready else 2), group.state.retry_ms)
    grown_ms = group.state.grown_ms
    return ripe_ms if grown_ms is None else max(ripe_ms, grown_ms + min(after_ms, MAX_PAUSE_AFTER_GROWTH_MS))


def _stalled_ms(settings: ScaleDown, drain: Drain) -> int:
    return drain.since_ms + max(1, round(settings.drain_seconds * 1000))


def _is_steady(group: Group) -> bool:
    """A smaller size, worked out from a wrong one, would let the provider take an undrained node."""
    report = group.spec.report
    if group.state.requests or group.state.granted is not None or group.coming:
        return False
    return report is None or group.spec.provider == LOCAL or report.size == len(group.members)
