"""Which groups their queues have room for, counting the pods that they will create later."""

from berth.model.groups import PENDING, PodGroup, VolcanoGroup
from berth.model.objects import Namespace
from berth.model.pods import Pod
from berth.placement import changes
from berth.planner.blocked import OverQuota
from berth.planner.quota import Amounts, Ledger, add_to
from berth.policy.membership import GroupRef
from berth.policy.queues import RECOVERY_QUEUE, Placement, QueueTree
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
        self._sized: dict[GroupRef, PodGroup] = {}
        self._paths: dict[GroupRef, str] = {}

    def group_changed(self, ref: GroupRef) -> None:
        group = self._world.group(ref)
        if isinstance(group, PodGroup) and group.min_resources and not group.unsupported:
            self._sized[ref] = group
        else:
            self._sized.pop(ref, None)
        self._paths.pop(ref, None)

    def placement(self, ref: GroupRef, workload: Workload | None) -> Placement:
        """A group keeps its queue only once it has started. One without pods is placed by its namespace."""
        tree, group = self._ledger.tree, self._world.group(ref)
        if tree is None:
            return Placement()
        record, started = workload and workload.record, workload is not None and not workload.starts
        if started and record and (record.queue == RECOVERY_QUEUE or tree.accepts(record.queue)):
            return Placement(record.queue)
        members = workload.members if workload else ()
        states = self._workloads.live(members) or self._workloads.states(members)
        pod = states[0].pod if states else Pod("", "", ref.namespace)
        namespace = self._world.get(Namespace, ref.namespace)
        found = tree.place(pod, namespace, group.queue if isinstance(group, PodGroup) else "")
        return Placement(RECOVERY_QUEUE) if found.rejection and started else found

    def review(self) -> None:
        if (tree := self._ledger.tree) is None or not (self._sized or self.passed):
            return
        if self._world.cluster.changes & changes.NAMESPACES:
            self._paths.clear()
        promised: dict[str, Amounts] = {}
        passed = {}
        for ref, group in sorted(self._sized.items(), key=lambda item: self._precedence(*item)):
            workload = self._workloads.by_key.get(ref.workload)
            if ref not in self._paths or ref.workload in self._changed.workloads:
                self._paths[ref] = self.placement(ref, workload).queue
            # Only Volcano's groups are let in before they have pods, and one that has run needs no more.
            idle = not (workload and workload.live) and (
                ref.dialect.kind is not VolcanoGroup or any(self._world.groups.ended(ref))
            )
            if self._paths[ref] and not idle and (over := self._promise(tree, ref, group, promised)):
                passed[ref] = over
        for ref in passed.keys() | self.passed.keys():
            if passed.get(ref) != self.passed.get(ref):
                self._changed.group(ref)
        self.passed = passed

    def _precedence(self, ref: GroupRef, group: PodGroup) -> tuple[bool, bool, int, int, str]:
        workload, ranking = self._workloads.by_key.get(ref.workload), self._world.priority_of(group)
        return (
            workload is None or workload.starts,
            not is_admitted(self._world, ref, group),
            -ranking.value if ranking else 0,
            group.created_ms,
            ref.workload,
        )

    def _promise(
        self, tree: QueueTree, ref: GroupRef, group: PodGroup, promised: dict[str, Amounts]
    ) -> list[OverQuota]:
        workload = self._workloads.by_key.get(ref.workload)
        used = workload.used if workload else {}
        unfilled = {name: max(0, amount - used.get(name, 0)) for name, amount in group.min_resources.items()}
        specs = tree.specs(self._paths[ref], self._world.get(Namespace, ref.namespace))
        over = []
        for spec in specs:
            queue, others = self._ledger.queues.get(spec.path), promised.get(spec.path, {})
            for name, most in (queue.spec if queue else spec).max.items():
                taken = (queue.used.get(name, 0) if queue else 0) + others.get(name, 0)
                if unfilled.get(name) and taken + unfilled[name] > most:
                    over.append(OverQuota(spec.path, name, most))
        started = workload is not None and any(workload.running.values())
        if not over or started or is_admitted(self._world, ref, group):
            for spec in specs:
                add_to(promised.setdefault(spec.path, {}), unfilled)
        return [] if started else over
