"""The scheduler's bookings, and the room that has been vacated since it last decided."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.model.bookings import Booking, MoreKept, Vacated
from berth.state.journal import Journal, Table


class Bookings:
    def __init__(self, journal: Journal) -> None:
        self.vacated: list[Vacated] = []
        self._table: Table[Booking] = Table(journal)

    def __iter__(self) -> Iterator[Booking]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def get(self, job: str) -> Booking | None:
        return self._table.get(job)

    def restore(self, record: Booking | MoreKept | Vacated) -> None:
        if isinstance(record, Vacated):
            self.vacated.append(record)
        elif isinstance(record, Booking):
            says_anything = record.pods or record.outlasted_ms or record.in_vain
            self._table.put(record.job, record if says_anything else None)
        elif booking := self._table.get(record.job):
            kept = {each.place: each for each in (*booking.kept_nodes, *record.kept_nodes)}
            nodes = tuple(map(kept.__getitem__, sorted(kept)))
            self._table.put(record.job, replace(booking, kept_nodes=nodes, kept_quota=record.kept_quota))

    def records(self) -> Iterator[Booking | Vacated]:
        yield from self._table
        yield from self.vacated

    def forget(self) -> None:
        self.vacated = []
        for booking in self._table:
            self._table.put(booking.job, None)
