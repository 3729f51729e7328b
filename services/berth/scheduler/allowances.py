"""Which waiting pods their queues have room for. Only those are worth buying nodes for.

A limit is *tight* if it could not take all that waits under it. Only those need sharing out.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from berth.planner.blocked import QuotaReason
from berth.planner.quota import Amounts, Ledger, Queue, add_to
from berth.scheduler.budget import take
from berth.scheduler.entries import AFTER_ALL, Entry, EntryKind, Ticket
from berth.scheduler.lowest import rounded
from berth.scheduler.sharing import Group, Place, Sharing, next_demand, place_of
from berth.scheduler.workloads import Workload
from berth.state.world import World

# Among the amounts that wait under a queue, the number of entries. No resource has this name.
_ENTRIES = ""


class _Filed(NamedTuple):
    key: Hashable
    place: Place
    amounts: Amounts


class Allowances:
    def __init__(self, world: World, ledger: Ledger) -> None:
        self.changed: dict[Entry, None] = {}
        self.of_workload: dict[Workload, dict[Entry, None]] = {}
        self._world = world
        self._ledger = ledger
        self._filed: dict[Entry, _Filed] = {}
        self._refiled: dict[Entry, None] = {}
        self._groups: dict[Hashable, Group] = {}
        self._under: dict[Queue, dict[Group, None]] = {}
        self._waiting: dict[Queue, Amounts] = {}
        self._doubted: dict[Queue, None] = {}
        # By whole queue, the tight limits there: its own, and its users' and groups'.
        self._tight: dict[Queue, set[Queue]] = {}
        self._sharings: dict[Queue, Sharing] = {}
        self._supply: object = None

    def remove(self, entry: Entry) -> None:
        self.changed.pop(entry, None)
        self._refiled.pop(entry, None)
        self._withdraw(entry)
        del self.of_workload[entry.workload][entry]
        if not self.of_workload[entry.workload]:
            del self.of_workload[entry.workload]

    def doubt_all(self) -> None:
        self._sharings.clear()
        for entries in self.of_workload.values():
            self.changed.update(entries)

    def catch_up(self, most: int) -> int:
        """Files up to so many entries that have changed, and returns how many."""
        changed = take(self.changed, most)
        for entry in changed:
            self._withdraw(entry)
            self._refiled[entry] = None
            if entry.queue and entry.kind is not EntryKind.NOMINEE and (capped := entry.queue.capped()):
                # Entries of leaves that have no limits of their own are alike to the limits above.
                self._file(entry, capped[0] if set(capped) <= set(capped[0].ancestry) else entry.queue)
        return len(changed)

    def update(self) -> Iterator[Entry]:
        """Once it has caught up: the entries whose allowance may have changed."""
        yield from take(self._refiled, None)
        self._follow_supply()
        doubted, self._doubted, self._ledger.recharged = self._doubted | self._ledger.recharged, {}, {}
        for whole in [queue.ancestry[0] for queue in doubted if self._has_turned(queue)]:
            self._sharings.pop(whole, None)
            for group in self._under.get(whole, ()):
                yield from group.entries.values()
                for queue in group.queue.ancestry[: -len(whole.ancestry)]:
                    self._sharings.pop(queue, None)
        for queue in doubted:
            if queue in self._sharings:
                yield from self._sharings[queue].share_out(self._under[queue])

    def allowed_up_to(self, entry: Entry) -> Ticket:
        """The last of its pods that there is room for."""
        scope = self._scope(entry)
        return AFTER_ALL if scope is None else self._sharing(scope).allowed_up_to(entry)

    def obstacle(self, entry: Entry) -> QuotaReason | None:
        scope = self._scope(entry)
        return None if scope is None else self._sharing(scope).obstacle(entry)

    def _scope(self, entry: Entry) -> Queue | None:
        queues = reversed(entry.queue.ancestry) if entry.queue else ()
        return next((queue for queue in queues if queue in self._tight), None)

    def _sharing(self, queue: Queue) -> Sharing:
        if queue not in self._sharings:
            self._sharings[queue] = Sharing(self._world, self.of_workload)
            self._sharings[queue].share_out(self._under[queue])
        return self._sharings[queue]

    def _has_turned(self, queue: Queue) -> bool:
        """Whether its whole queue has got its first tight limit, or lost its last."""
        whole = queue.ancestry[0]
        was, tight = whole in self._tight, self._tight.pop(whole, set())
        (tight.add if self._is_tight(queue) else tight.discard)(queue)
        if tight:
            self._tight[whole] = tight
        return was != bool(tight)

    def _is_tight(self, queue: Queue) -> bool:
        if (waiting := self._waiting.get(queue)) is None:
            return False
        spec, used = queue.spec, queue.used
        return (
            bool(spec.unreadable_limit)
            or 0 < spec.max_applications < queue.running + waiting[_ENTRIES]
            or any(used.get(name, 0) + waiting.get(name, 0) > most for name, most in spec.max.items())
        )

    def _follow_supply(self) -> None:
        """Which pods count against quota depends on whether any node could ever take them."""
        world = self._world
        supply = (world.growth(), world.cluster.nodes.layout) if world.buys_nodes and self._filed else None
        if self._supply != supply:
            self._supply = supply
            for queue, sharing in self._sharings.items():
                self._doubted[queue] = None
                sharing.unsettle()

    def _file(self, entry: Entry, leaf: Queue) -> None:
        demand = dict(sorted(next_demand(entry, self._world).items()))
        counted = entry.is_counted
        key = leaf, counted, *[(resource, rounded(amount)) for resource, amount in demand.items()]
        group = self._groups.get(key) or self._groups.setdefault(key, Group(leaf, tuple(demand), counted))
        amounts = {_ENTRIES: 1}
        add_to(amounts, demand, len(entry.tickets) if entry.lone else 1)
        self._filed[entry] = filed = _Filed(key, place_of(entry), amounts)
        group.entries[filed.place] = entry
        group.least.add(entry, tuple(demand.values()))
        for queue in leaf.lineage:
            self._under.setdefault(queue, {})[group] = self._doubted[queue] = None
            add_to(self._waiting.setdefault(queue, {}), amounts)
            if queue in self._sharings:
                self._sharings[queue].enter(entry, filed.place)

    def _withdraw(self, entry: Entry) -> None:
        if (filed := self._filed.pop(entry, None)) is None:
            return
        group = self._groups[filed.key]
        del group.entries[filed.place], group.least.members[entry]
        if not group.entries:
            del self._groups[filed.key]
        for queue in group.queue.lineage:
            self._doubted[queue] = None
            add_to(self._waiting[queue], filed.amounts, -1)
            if queue in self._sharings:
                self._sharings[queue].withdraw(entry)
            if not group.entries:
                del self._under[queue][group]
            if not self._under[queue]:
                del self._under[queue], self._waiting[queue]
