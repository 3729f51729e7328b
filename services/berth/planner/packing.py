"""An exact search for a way to pack pods of a few sizes into nodes, by arithmetic alone."""

from collections.abc import Iterator, Sequence
from operator import add, mul, sub
from typing import NamedTuple

from berth.planner.steps import Steps

Vector = tuple[int, ...]


class Bin(NamedTuple):
    """A node: what it has of each resource, and the most pods of each size that it takes."""

    room: Vector
    places: Vector


def pack(sizes: Sequence[Vector], counts: Vector, bins: Sequence[Bin], steps: Steps) -> list[Vector] | None:
    """How many pods of each size go into the first bin, the second and so on, or None if there is no way.

    Only what is left to place matters to the later bins, so like nodes are never tried in another order.
    """
    by_resource = list(zip(*sizes, strict=True))
    steps.spend(len(bins) * (len(counts) + len(by_resource)) // 2)
    # What the bins from each one on offer together: places for each size, then room of each resource.
    beyond: list[Vector] = [(0,) * (len(counts) + len(by_resource))]
    for one in reversed(bins):
        beyond.append(tuple(map(add, beyond[-1], one.places + one.room)))
    beyond.reverse()
    fillings: dict[Bin, list[Vector]] = {}

    def strain(index: int, left: Vector) -> float | None:
        """How tight the rest would be, or None if it cannot fit."""
        wanted = left + tuple(sum(map(mul, amounts, left)) for amounts in by_resource)
        pairs = [(want, have) for want, have in zip(wanted, beyond[index], strict=True) if want]
        return None if any(want > have for want, have in pairs) else sum((w / h) ** 8 for w, h in pairs)

    def choices(index: int, left: Vector) -> Iterator[Vector]:
        """What may be left after this bin, the least tight first."""
        usable = Bin(bins[index].room, tuple(map(min, bins[index].places, left)))
        if usable not in fillings:
            fillings[usable] = _fillings(sizes, usable, steps)
        steps.spend(len(fillings[usable]) * (len(counts) + len(by_resource) * (1 + len(counts) // 8)))
        rests = (tuple(map(sub, left, filling)) for filling in fillings[usable])
        strains = [(tight, rest) for rest in rests if (tight := strain(index + 1, rest)) is not None]
        return (rest for _, rest in sorted(strains))

    if strain(0, counts) is None:
        return None
    path, seen = [(counts, choices(0, counts))], set()
    while path:
        rest = next(path[-1][1], None)
        if rest is None:
            path.pop()
        elif not any(rest):
            lefts = [left for left, _ in path]
            return [tuple(map(sub, a, b)) for a, b in zip(lefts, [*lefts[1:], rest], strict=True)]
        elif (len(path), rest) not in seen:
            seen.add((len(path), rest))
            path.append((rest, choices(len(path), rest)))
    return None


def _fillings(sizes: Sequence[Vector], one: Bin, steps: Steps) -> list[Vector]:
    """Every way to fill a bin so that no further pod fits."""
    partial: list[tuple[Vector, Vector]] = [((), one.room)]
    for index, (size, places) in enumerate(zip(sizes, one.places, strict=True)):
        longer = []
        for filling, room in partial:
            most = min(places, _times(size, room))
            numbers = range(most if index == len(sizes) - 1 else 0, most + 1)
            steps.spend(len(numbers) * (3 + len(sizes) // 8))
            longer += [
                ((*filling, n), tuple(r - n * s for r, s in zip(room, size, strict=True))) for n in numbers
            ]
        partial = longer
    steps.spend(len(partial) * len(sizes))
    return [
        filling
        for filling, room in partial
        if all(
            n == most or not _times(size, room)
            for n, most, size in zip(filling, one.places, sizes, strict=True)
        )
    ]


def _times(size: Vector, room: Vector) -> int:
    return min(have // want for want, have in zip(size, room, strict=True) if want)
