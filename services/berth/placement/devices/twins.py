"""Searches that differ only in names fail alike, so a cluster of like nodes pays for one."""

from collections.abc import Hashable, Mapping

from berth.model.base import Map
from berth.model.devices import DeviceId
from berth.placement.devices.inventory import Inventory, Offer
from berth.placement.devices.ledger import Use
from berth.placement.devices.problems import Problem
from berth.placement.devices.search import Outcome, search
from berth.placement.lru import Lru

# Most searches end within so many steps and one for each candidate, which is less than comparing costs.
_FIRST_STEPS = 50


class Twins:
    """A cache of searches that found nothing."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._failures: Lru[Hashable, Outcome] = Lru(256)

    def search(self, problem: Problem, uses: Mapping[DeviceId, Use], budget: int) -> Outcome:
        candidates = sum(len(choice.candidates) for request in problem.requests for choice in request.choices)
        outcome = search(problem, self._inventory, uses, min(budget, _FIRST_STEPS + candidates))
        if outcome.finished:
            return outcome
        if (known := self._failures.get(key := (self.outline(problem, uses), budget))) is not None:
            return known
        outcome = search(problem, self._inventory, uses, budget)
        if outcome.picks is None:
            self._failures.put(key, outcome)
        return outcome

    def outline(self, problem: Problem, uses: Mapping[DeviceId, Use]) -> Hashable:
        """All that a search reads, with each device, value and counter numbered as it first appears."""
        offers: dict[Offer, int] = {}
        names: dict[object, int] = {}
        parts: list[object] = []
        for claim, choices in problem.requests:
            parts.append((claim, len(choices)))
            for ask, _, number, candidates, constraints in choices:
                parts.append((ask.admin_access, ask.count, number, constraints, len(candidates)))
                for offer, share, values in candidates:
                    parts += (offers.setdefault(offer, len(offers)), share)
                    parts += [names.setdefault(value, len(names)) for value in values]
        tables: dict[int, int] = {}
        for offer in offers:
            use, device = uses.get(offer.id), offer.device
            parts.append((use and (bool(use.whole), Map(use.consumed)), device.shareable and device.capacity))
            if not device.consumes:
                continue
            counters = self._inventory.counters(offer)
            is_new, table = id(counters) not in tables, tables.setdefault(id(counters), len(tables))
            drawn = [each for each in counters.draws if each.id in uses] if is_new else []
            for each in (offer, *drawn):
                parts.append(
                    tuple(
                        (names.setdefault((table, counter), len(names)), amount, counters.limits.get(counter))
                        for counter, amount in counters.draws[each]
                    )
                )
        return tuple(parts)
