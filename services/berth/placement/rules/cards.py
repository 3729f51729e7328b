"""Shares of cards on nodes that run HAMi's device plugin. A share never spans cards."""

from collections.abc import Hashable, Iterator

import numpy as np
from msgspec.structs import replace

from berth.model import hami
from berth.model.commands import Assignment
from berth.model.pods import Pod
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.columns import Numbers
from berth.placement.rules.base import Preferred, Rejection, Rule
from berth.placement.shares.cards import choose, devices_of, likeness_of, wish_of
from berth.placement.shares.hami_nodes import FITS, FULL, NEVER, UNREADABLE

NO_CARD = "node(s) had no card with room for the share"


class SharedCards(Rule):
    name = "SharedCards"
    wake_on = changes.DEVICES | changes.ROOM_FREED

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        super().__init__(cluster, pod)
        self._wish = wish_of(pod)

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return bool(cluster.hami.cards and hami.shares_of(pod))

    def rejections(self) -> Iterator[Rejection]:
        cluster = self.cluster
        if fault := self._wish.fault:
            yield Rejection(fault, cluster.nodes.present, of_pod=True)
            return
        if cluster.devices.withheld:
            yield Rejection(cluster.devices.withheld, cluster.nodes.mask(cluster.hami.cards))
        verdicts = cluster.hami.verdicts(self._wish).of(self.suited) * self.suited
        yield Rejection(NO_CARD, verdicts == FULL, True)
        if verdicts.max() > FULL:
            yield Rejection(
                "node(s) had too few healthy cards of the size and type asked for", verdicts == NEVER
            )
            yield Rejection(f"node(s) had a {hami.REGISTER} that cannot be read", verdicts == UNREADABLE)

    def admits(self, row: int) -> bool:
        if self.cluster.devices.withheld or self._wish.fault:
            return super().admits(row)
        return self.cluster.hami.verdicts(self._wish).at(row) == FITS

    def local_key(self) -> Hashable:
        return None if self.cluster.devices.withheld else self._wish

    def most(self) -> Numbers:
        return self.cluster.hami.verdicts(self._wish).most(self.suited)

    def assigned(self, assignment: Assignment, row: int, preferred: Preferred) -> Assignment:
        host = self.cluster.nodes.at(row)
        if not (left := self.cluster.hami.left(host)):
            return assignment
        ranks = [preferred.get((hami.DRIVER, host.name, each.card.id), len(left)) for each in left]
        order = sorted(range(len(left)), key=ranks.__getitem__) if preferred else None
        choice = choose(self._wish, left, order) or choose(self._wish, left)
        if choice is None:
            raise LookupError(f"{self.pod.key} has no cards on {host.name}")
        return replace(
            assignment, devices=(*assignment.devices, *devices_of(self._wish, choice, left, host.name))
        )

    def likeness(self) -> Iterator[Numbers]:
        nodes, numbers = self.cluster.nodes, dict[object, int]()
        column = np.zeros(nodes.capacity, np.int64)
        for host in map(nodes.hosts.__getitem__, sorted(self.cluster.hami.cards)):
            cards = [
                (self._wish.accepts(each.card), likeness_of(each)) for each in self.cluster.hami.left(host)
            ]
            column[host.row] = numbers.setdefault(tuple(cards), len(numbers) + 1)
        yield column
