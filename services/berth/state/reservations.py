"""Room that is kept on nodes for pods that do not exist, or not yet."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from berth.model.notes import Reservation
from berth.placement.cluster import Cluster
from berth.placement.hosts import NOMINATED, Occupant
from berth.state.journal import Journal, Table


class Reservations:
    def __init__(self, cluster: Cluster, journal: Journal) -> None:
        # Told of each change: the old reservation and the new.
        self.observer: Callable[[Reservation | None, Reservation | None], None] | None = None
        self._cluster = cluster
        self._journal = journal
        # Changes are journalled here, where their effects are undone too.
        self._table: Table[Reservation] = Table(Journal())

    def __iter__(self) -> Iterator[Reservation]:
        return iter(self._table)

    def get(self, uid: str) -> Reservation | None:
        return self._table.get(uid)

    def put(self, reservation: Reservation) -> None:
        pod, new = reservation.pod, reservation if reservation.node else None
        old = self._table.get(pod.uid)
        self._journal.remember(self.put, old or ended(reservation))
        self._table.put(pod.uid, new)
        self._cluster.set_occupant(pod.uid, occupant_of(new))
        if self.observer is not None:
            self.observer(old, new)


def occupant_of(reservation: Reservation | None) -> Occupant | None:
    if reservation is None:
        return None
    return Occupant(reservation.pod, reservation.node, reservation.pod.spec.requests, NOMINATED)


def ended(reservation: Reservation) -> Reservation:
    return replace(reservation, node="")
