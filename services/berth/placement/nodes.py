"""All nodes as rows of arrays. Row numbers depend on history, so no result may depend on them."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, KeysView, Mapping
from typing import Any

import numpy as np

from berth.model.base import EMPTY
from berth.model.nodes import Node
from berth.model.quantities import MAX_QUANTITY
from berth.model.selectors import NodeTerm, Requirement, as_int64
from berth.placement.columns import Column, Mask, Numbers
from berth.placement.hosts import Host
from berth.placement.labels import label_test
from berth.placement.taints import TaintColumn

NAME_FIELD = "metadata.name"
# Columns are dropped once there are more of a sort than this, and more cells than that.
_COLUMNS, _CELLS = 64, 2_000_000


class NodeTable:
    """Hosts hold the exact figures. The arrays are built on demand and catch up with them when read."""

    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.rows: list[Host | None] = []
        self.count = 0
        # Changes whenever a node does, or the arrays grow.
        self.layout = 0
        # Steps spent on what can cost far more than a plain pod does. No decision may depend on it.
        self.effort = 0
        self._vacant: list[int] = []
        # By key, the value of each row that has the label.
        self._labelled: dict[str, dict[int, str]] = {}
        # By resource, the rows that had it in their accounts at that position.
        self._accounting: dict[str, set[int]] = {}
        self._accounted = 0
        # The rows whose nodes changed, latest last.
        self._replaced: list[int] = []
        self.replacements = 0
        self._touched: list[int] = []
        self._forgotten = 0
        # By row, the stamp of its host.
        self.stamps: Numbers = np.zeros(0, np.int64)
        self._grow()

    def _grow(self) -> None:
        old, more = len(self.rows), len(self.rows) // 8 + 16
        self.rows += [None] * more
        self.stamps = np.pad(self.stamps, (0, more))
        self._vacant += reversed(range(old, old + more))
        self._rebuild()

    def _rebuild(self) -> None:
        self.layout += 1
        self.present, self.cordoned = self.nowhere(), self.nowhere()
        self.taints = TaintColumn(self.capacity)
        self._unlabelled: Column[str] = Column(self.capacity)
        self._labels: dict[str, Column[str]] = {}
        self._allocatable: dict[str, Numbers] = {}
        self._free: dict[str, Numbers] = {}
        self._loads: Numbers | None = None
        self._ranks: Numbers | None = None
        self._names: list[str] = []
        self._synced = self.position
        for host in self.hosts.values():
            if host.node:
                self.present[host.row] = True
                self.cordoned[host.row] = host.node.unschedulable
                self.taints.set(host.row, host.node.taints or None)

    @property
    def capacity(self) -> int:
        return len(self.rows)

    @property
    def pass_steps(self) -> int:
        """About what a few operations on whole columns cost."""
        return 10 + len(self.rows) // 200

    def host(self, name: str) -> Host:
        host = self.hosts.get(name)
        if host is None:
            if not self._vacant:
                self._grow()
            host = self.hosts[name] = Host(name, self._vacant.pop())
            self.rows[host.row] = host
        return host

    def discard_if_unused(self, host: Host) -> None:
        if host.node is None and not host.occupants:
            del self.hosts[host.name]
            self.rows[host.row], self.stamps[host.row] = None, 0
            self._vacant.append(host.row)
            for resource in self._free.keys() & host.free.keys():
                self._free[resource][host.row] = 0

    def set_node(self, host: Host, node: Node | None) -> None:
        old = host.node
        if (node is None) != (old is None):
            self.count += -1 if node is None else 1
            self._rerank(host, node is not None)
        host.set_node(node)
        self.layout += 1
        self.touch(host.row)
        self.replacements += 1
        self._replaced.append(host.row)
        if len(self._replaced) > 2 * self.capacity:
            del self._replaced[: self.capacity]
        self.present[host.row] = node is not None
        self.cordoned[host.row] = node is not None and node.unschedulable
        self.taints.set(host.row, (node.taints or None) if node else None)
        before, after = old.labels if old else EMPTY, node.labels if node else EMPTY
        for key in {key for key, _ in before.items() ^ after.items()}:
            self._relabel(host.row, key, after.get(key))
        self._restate(
            host, (*(old.allocatable if old else ()), *(node.allocatable if node else ()), *host.supply)
        )
        # Codes of departed values pile up under churn.
        if self.taints.size > 2 * self.capacity:
            self._rebuild()

    def _relabel(self, row: int, key: str, value: str | None) -> None:
        if value is not None:
            self._labelled.setdefault(key, {})[row] = value
        else:
            del self._labelled[key][row]
            if not self._labelled[key]:
                del self._labelled[key]
        if (column := self._labels.get(key)) is not None:
            column.set(row, value)
            if column.size > 2 * self.capacity:
                del self._labels[key]

    def _rerank(self, host: Host, joins: bool) -> None:
        if self._ranks is None:
            return
        rank = bisect_left(self._names, host.name)
        self._names[rank : rank + (not joins)] = [host.name] * joins
        later = self.present & (self._ranks >= rank)
        self._ranks = self._ranks + later if joins else self._ranks - later
        self._ranks[host.row] = rank * joins

    def _restate(self, host: Host, resources: Iterable[str]) -> None:
        for resource in self._allocatable.keys() & resources:
            self._allocatable[resource][host.row] = host.allocatable(resource)

    def replaced_since(self, replacements: int) -> set[int] | None:
        """The rows whose nodes have come, changed or gone, or None if that is too long ago."""
        start = len(self._replaced) - (self.replacements - replacements)
        return None if start < 0 else set(self._replaced[start:])

    def set_supply(self, host: Host, supply: Mapping[str, int]) -> None:
        resources = (*host.supply, *supply)
        host.set_supply(supply)
        self.touch(host.row)
        self._restate(host, resources)

    def touch(self, row: int) -> None:
        self._touched.append(row)
        if len(self._touched) > 2 * len(self.rows) + 1024:
            self._forgotten += len(self.rows)
            del self._touched[: len(self.rows)]

    @property
    def position(self) -> int:
        return self._forgotten + len(self._touched)

    def touched_since(self, position: int, at_most: int) -> list[int] | None:
        """Rows whose account has changed, or None if there were more changes than that."""
        start = position - self._forgotten
        return None if start < 0 or len(self._touched) - start > at_most else self._touched[start:]

    def nowhere(self) -> Mask:
        return np.zeros(len(self.rows), np.bool_)

    def mask(self, names: Iterable[str]) -> Mask:
        chosen = self.nowhere()
        chosen[[self.hosts[name].row for name in names if name in self.hosts]] = True
        return chosen

    def at(self, row: int) -> Host:
        host = self.rows[row]
        if host is None:
            raise LookupError(f"row {row} holds no node")
        return host

    def names(self, mask: Mask) -> list[str]:
        return sorted(self.at(row).name for row in np.flatnonzero(mask & self.present).tolist())

    def node(self, name: str) -> Node | None:
        host = self.hosts.get(name)
        return host.node if host else None

    def ranks(self) -> Numbers:
        """Each node's place in the order of names, which breaks every tie."""
        if self._ranks is None:
            self._names = sorted(name for name, host in self.hosts.items() if host.node)
            rows = [self.hosts[name].row for name in self._names]
            self._ranks = np.zeros(self.capacity, np.int64)
            self._ranks[rows] = np.arange(len(rows))
        return self._ranks

    def label_keys(self) -> KeysView[str]:
        return self._labelled.keys()

    def has_label(self, key: str) -> bool:
        return key in self._labelled

    def label(self, key: str) -> Column[str]:
        """Ask again once a node has changed."""
        column = self._labels.get(key)
        if column is None:
            if key not in self._labelled:
                return self._unlabelled
            self._make_way(self._labels)
            column = self._labels[key] = Column(self.capacity)
            column.fill(self._labelled[key])
        return column

    def satisfying(self, requirements: Iterable[Requirement]) -> Mask:
        test, passed = label_test(requirements), self.present.copy()
        if not all(map(self.has_label, test.wanted)):
            return self.nowhere()
        for key, values in test.wanted.items():
            passed &= self._having(key, values)
        for key in test.barred.keys() & self._labelled.keys():
            passed &= ~self._having(key, test.barred[key])
        for requirement in test.others:
            passed &= self._compared(requirement)
        return passed

    def _compared(self, requirement: Requirement) -> Mask:
        """For Gt and Lt. What is malformed matches nothing."""
        column, values = self.label(requirement.key), requirement.values
        limit = as_int64(values[0]) if len(values) == 1 else None
        if limit is None or requirement.operator not in ("Gt", "Lt"):
            return self.nowhere()
        numeric, numbers = column.derived(_as_numbers)
        passing: Mask = numeric & (numbers > limit if requirement.operator == "Gt" else numbers < limit)
        return passing.take(column.codes)

    def _having(self, key: str, values: Iterable[str] | None) -> Mask:
        return self.label(key).present() if values is None else self.label(key).among(values)

    def matching(self, terms: Iterable[NodeTerm] | None) -> Mask:
        """Nodes that match any term. None stands for no constraint."""
        if terms is None:
            return self.present.copy()
        matched = self.nowhere()
        for term in filter(is_usable, terms):
            self.effort += self.pass_steps + len(term.expressions)
            passed = self.satisfying(term.expressions)
            for field in term.fields:
                named = self.mask(field.values)
                passed &= named if field.operator == "In" else ~named
            matched |= passed
        return matched

    def allocatable(self, resource: str) -> Numbers:
        if resource not in self._allocatable:
            self._make_way(self._allocatable)
            self._allocatable[resource] = self._amounts(resource, Host.allocatable)
        return self._allocatable[resource]

    def free(self, resource: str) -> Numbers:
        self._catch_up()
        if resource not in self._free:
            self._make_way(self._free)
            self._free[resource] = self._amounts(resource, _free)
        return self._free[resource]

    def _amounts(self, resource: str, amount: Callable[[Host, str], int]) -> Numbers:
        """Only the hosts that know the resource are asked."""
        rows = self.touched_since(self._accounted, self.capacity)
        self._accounted = self.position
        if rows is None:
            self._accounting.clear()
        for host in (
            self.hosts.values() if rows is None else filter(None, map(self.rows.__getitem__, set(rows)))
        ):
            for known in (*host.free, *host.supply):
                self._accounting.setdefault(known, set()).add(host.row)
        hosts = list(filter(None, map(self.rows.__getitem__, self._accounting.get(resource, ()))))
        amounts = np.zeros(self.capacity, np.int64)
        amounts[[host.row for host in hosts]] = [amount(host, resource) for host in hosts]
        return amounts

    def _make_way(self, columns: dict[str, Any]) -> None:
        if len(columns) >= max(_COLUMNS, _CELLS // self.capacity):
            columns.clear()

    def loads(self) -> Numbers:
        """`Host.load` of every row, one array for each of its members."""
        self._catch_up()
        if self._loads is None:
            loads = [host.load() if host else (0.0,) * 8 for host in self.rows]
            self._loads = np.ascontiguousarray(np.array(loads).T)
        return self._loads

    def _catch_up(self) -> None:
        if self._synced == self.position:
            return
        rows = self.touched_since(self._synced, self.capacity)
        self._synced = self.position
        if rows is None:
            self._free, self._loads = {}, None
            return
        for row in dict.fromkeys(rows):
            host = self.rows[row]
            for resource, left in host.free.items() if host else ():
                if resource in self._free:
                    self._free[resource][row] = max(left, -MAX_QUANTITY)
            if self._loads is not None:
                self._loads[:, row] = host.load() if host else 0.0


def _as_numbers(values: list[str]) -> tuple[Mask, Numbers]:
    """By code: whether the value is a number, and which."""
    numbers = [None, *map(as_int64, values)]
    return np.array([each is not None for each in numbers]), np.array(
        [number or 0 for number in numbers], np.int64
    )


def is_usable(term: NodeTerm) -> bool:
    """Any other matches nothing."""
    return bool(term.expressions or term.fields) and all(map(_is_name_test, term.fields))


def _is_name_test(field: Requirement) -> bool:
    return field.key == NAME_FIELD and field.operator in ("In", "NotIn") and len(field.values) == 1


def _free(host: Host, resource: str) -> int:
    return max(host.free.get(resource, 0), -MAX_QUANTITY)
