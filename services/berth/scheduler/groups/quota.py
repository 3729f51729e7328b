"""Which groups their queues have room for, counting the pods that they will create later."""

from collections.abc import Iterable

from berth.model.groups import PENDING, PodGroup, VolcanoGroup
from berth.model.objects import Namespace
from berth.model.pods import Pod
from berth.placement.labels import Labelled
from berth.planner.blocked import OverQuota
from berth.planner.quota import Ledger
from berth.policy.membership import GroupRef
from berth.policy.queues import RECOVERY_QUEUE, Placement, QueueTree, top_of
from berth.scheduler.groups.promises import Promise, Promises
from berth.scheduler.workloads import Changes, Workload, Workloads
from berth.state.world import World


def is_admitted(world: World, ref: GroupRef, group: PodGroup) -> bool:
    """Whether a Volcano group has been let in. Its operator has then begun, so that is never taken back."""
    written = world.groups.written.get(ref.workload)
    phases = {group.phase, written.status.phase if written and written.uid == group.uid else ""}
    return not phases <= {"", PENDING}


class GroupQuotas:
    """A group's minResources counts against other groups from when it is let in until its pods use it."""

    def __init__(self, world: World, workloads: Workloads, ledger: Ledger, changed: Changes) -> None:
        # For each group that has not started, the limits that its minResources would pass.
        self.passed: dict[GroupRef, list[OverQuota]] = {}
        self._world = world
        self._workloads = workloads
        self._ledger = ledger
        self._changed = changed
        # The groups that state minResources, by namespace.
        self._sized: Labelled[GroupRef] = Labelled()
        # Each group's promise, and all promises, by the child of the root that they are under.
        self._made: dict[GroupRef, tuple[str, Promise]] = {}
        self._under: dict[str, Promises] = {}

    def namespaces_changed(self, names: Iterable[str]) -> None:
        self._changed.promises.update(self._sized.anchored([[(name, None) for name in names]]))

    def placement(self, ref: GroupRef, workload: Workload | None) -> Placement:
        """A group keeps its queue only once it has started. One without pods is placed by its namespace."""
        tree, group = self._ledger.tree, self._world.group(ref)
        if tree is None:
            return Placement()
        record, started = workload and workload.record, workload is not None and not workload.starts
        if started and record and (record.queue == RECOVERY_QUEUE or tree.accepts(record.queue)):
            return Placement(record.queue)
        states = (workload.present.samples() or self._workloads.states(workload.members)) if workload else []
        pod = states[0].pod if states else Pod("", "", ref.namespace)
        namespace = self._world.get(Namespace, ref.namespace)
        found = tree.place(pod, namespace, group.queue if isinstance(group, PodGroup) else "")
        return Placement(RECOVERY_QUEUE) if found.rejection and started else found

    def review(self) -> None:
        changed, self._changed.promises = self._changed.promises, set()
        stale, self._ledger.stirred = self._ledger.stirred, set()
        if (tree := self._ledger.tree) is None:
            return
        for ref in changed:
            for made, sign in ((self._made.pop(ref, None), -1), (self._promise(tree, ref), 1)):
                if made is not None:
                    stale.add(made[0])
                    self._under.setdefault(made[0], Promises()).count(made[1], sign)
                    self._made.update({ref: made} if sign > 0 else {})
        flipped = [ref for top in stale & self._under.keys() for ref in self._review(top)]
        for ref in flipped:
            old = self.passed.pop(ref, None)
            if ref in self._made and (over := self._under[self._made[ref][0]].passed.get(ref)):
                self.passed[ref] = over
            if old != self.passed.get(ref):
                self._changed.group(ref)

    def _review(self, top: str) -> list[GroupRef]:
        promises = self._under[top]
        if not promises.in_order:
            del self._under[top]
        return list(promises.review(self._ledger.queues))

    def _precedence(self, ref: GroupRef, group: PodGroup) -> tuple[bool, bool, int, int, str]:
        workload, ranking = self._workloads.by_key.get(ref.workload), self._world.priority_of(group)
        return (
            workload is None or workload.starts,
            not is_admitted(self._world, ref, group),
            -ranking.value if ranking else 0,
            group.created_ms,
            ref.workload,
        )

    def _promise(self, tree: QueueTree, ref: GroupRef) -> tuple[str, Promise] | None:
        group, workload = self._world.group(ref), self._workloads.by_key.get(ref.workload)
        self._sized.discard(ref)
        if not isinstance(group, PodGroup) or not group.min_resources or group.unsupported:
            return None
        self._sized.add(ref, [(ref.namespace, None)])
        # Only Volcano's groups are let in before they have pods, and one that has run needs no more.
        idle = not (workload and workload.live) and (
            ref.dialect.kind is not VolcanoGroup or any(self._world.groups.ended(ref))
        )
        used = workload.used if workload else {}
        more = {name: amount - used.get(name, 0) for name, amount in group.min_resources.items()}
        if idle or max(more.values()) <= 0 or not (path := self.placement(ref, workload).queue):
            return None
        specs = tree.specs(path, self._world.get(Namespace, ref.namespace))
        unfilled = tuple(
            (spec, name, amount) for spec in specs for name, amount in more.items() if amount > 0
        )
        started = workload is not None and any(workload.running.values())
        firm = started or is_admitted(self._world, ref, group)
        return top_of(path), Promise(self._precedence(ref, group), ref, unfilled, started, firm)
