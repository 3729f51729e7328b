"""For one list of claims, what each node can give. Only the nodes that have changed are searched again."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property

import numpy as np

from berth.model.base import Map
from berth.model.devices import ClaimSpec, DeviceId
from berth.placement.columns import Mask, Numbers
from berth.placement.devices.inventory import Reach
from berth.placement.devices.problems import Choice, Problem, ProblemError, problem_of
from berth.placement.devices.search import Outcome, Pick, search
from berth.placement.devices.supply import UNCOUNTED, Devices
from berth.placement.devices.twins import Twins
from berth.placement.devices.wants import extended_spec
from berth.placement.nodes import NodeTable

# Every node gets a short search. Those that need more share a long one, in the order of their names.
SHORT_STEPS = 300
STEPS_PER_CANDIDATE = 6
LONG_STEPS = 40_000
SHARED_STEPS = 100_000
# So few nodes are searched without first asking which have any device.
_FEW_NODES = 8
# What a node, and each of its candidates, costs the round. It may end after each batch of a first look.
_STEPS_A_NODE, _STEPS_A_CANDIDATE, _BATCH = 100, 12, 50

# FULL means that the node would do if its devices were free, and NEVER that it would not, as far as is known.
UNKNOWN, FITS, FULL, NEVER, HARD, FAILED = range(6)


class Case:
    """The search on one node, or on several that reach the very same candidates."""

    def __init__(self, devices: Devices, twins: Twins, node: str, problem: Problem, error: str = "") -> None:
        self.problem = problem
        self.error = error
        self.candidates = [
            c for request in problem.requests for choice in request.choices for c in choice.candidates
        ]
        offers = {each.offer for each in self.candidates}
        for offer in {each.pool: each for each in offers if each.device.consumes}.values():
            offers.update(devices.inventory.counters(offer).draws)
        # The devices whose use bears on it, and whether any is not the node's own.
        self.offers = offers
        self.is_remote = any(offer.device.node != node for offer in offers)
        self.outcome: Outcome | None = None
        self._long: Outcome | None = None
        self._outline: int | None = None
        self._devices = devices
        self._twins = twins
        self._budget = SHORT_STEPS + STEPS_PER_CANDIDATE * len(self.candidates)

    def judge(self) -> int:
        if self.error:
            return FAILED
        self._long = self._outline = None
        self.outcome = self._twins.search(self.problem, self._devices.ledger.uses, self._budget)
        if self.outcome.picks is not None:
            return FITS
        return HARD if not self.outcome.finished else FULL if self.emptied.picks is not None else NEVER

    def search_preferring(self, places: Mapping[DeviceId, int]) -> Outcome:
        """With the candidates in the order of these places. Those that have none keep theirs, at the end."""

        def reordered(choice: Choice) -> Choice:
            ranked = sorted(
                choice.candidates,
                key=lambda each: (
                    bool(each.offer.device.binding_conditions),
                    places.get(each.offer.id, len(places)),
                ),
            )
            return choice._replace(candidates=tuple(ranked))

        requests = (
            each._replace(choices=tuple(map(reordered, each.choices))) for each in self.problem.requests
        )
        return search(
            Problem(tuple(requests)), self._devices.inventory, self._devices.ledger.uses, self._budget
        )

    def outline(self) -> int:
        if self._outline is None:
            self._outline = hash(self._twins.outline(self.problem, self._devices.ledger.uses))
        return self._outline

    def search_long(self) -> Outcome:
        if self._long is None:
            self._long = self._twins.search(self.problem, self._devices.ledger.uses, LONG_STEPS)
        return self._long

    @cached_property
    def emptied(self) -> Outcome:
        return self._twins.search(self.problem, {}, self._budget)

    @cached_property
    def most(self) -> int:
        """At most how many times the claims could be met if nothing else used the devices."""
        if self.error or (self.emptied.picks is None and self.emptied.finished):
            return 0
        most = UNCOUNTED
        for request in self.problem.requests:
            times = 0
            for choice in request.choices:
                places = 0
                for offer, share, _ in choice.candidates:
                    shares = (
                        offer.device.capacity[name].value // n for name, n in (share or {}).items() if n
                    )
                    places += 1 if share is None else min(shares, default=UNCOUNTED)
                times += UNCOUNTED if choice.ask.admin_access else places // choice.number
            most = min(most, times)
        return most

    def likeness(self) -> int | None:
        """Equal for nodes whose devices are alike to these claims, one for one. None if that is unclear."""
        uses, numbers = self._devices.ledger.uses, dict[object, int]()
        traits: list[object] = [bool(self.error)]
        for choice in (choice for request in self.problem.requests for choice in request.choices):
            traits.append((choice.ask.name, choice.number))
            for offer, share, values in choice.candidates:
                if self.is_remote or offer.device.consumes:
                    return None
                use = uses.get(offer.id)
                used = use and (bool(use.whole), Map(use.consumed))
                limits = None if share is None else offer.device.capacity
                seen = [numbers.setdefault(value, len(numbers)) for value in values]
                traits.append((offer.id[0], offer.device.name, share, limits, used, *seen))
        return hash(tuple(traits))


class Prospects:
    """All of it is cache. `extended` are the resources that a class serves where a node does not."""

    def __init__(
        self, devices: Devices, nodes: NodeTable, specs: tuple[ClaimSpec, ...], extended: Map[int]
    ) -> None:
        self._devices = devices
        self._nodes = nodes
        self._specs = specs
        self._extended = extended
        self._classes = {
            ask.device_class for spec in specs for each in spec.requests for ask in each.alternatives
        }
        self._twins = Twins(devices.inventory)
        self._start()

    def specs_on(self, row: int) -> tuple[ClaimSpec, ...]:
        """The claim for extended resources comes last, if the node needs one."""
        more = extended_spec(self._extended, self._nodes.at(row).node, self._devices.inventory)
        return (*self._specs, more) if more.requests else self._specs

    def verdicts(self, among: Mask) -> Numbers:
        """Of these nodes at least, by their short searches. Do not write to the result."""
        self._catch_up()
        judged: dict[Case, int] = {}
        rows = np.flatnonzero(among & (self._verdicts == UNKNOWN))
        if len(rows) > _FEW_NODES and self._classes and not self._extended:
            self._verdicts[bare := self._devices.without_any_of(self._classes)] = NEVER
            rows = rows[~bare[rows]]
        for row in rows.tolist():
            if (case := self.case(row)) not in judged:
                judged[case] = case.judge()
                self._nodes.effort += _STEPS_A_CANDIDATE * len(case.candidates)
            self._nodes.effort += _STEPS_A_NODE
            self._verdicts[row] = judged[case]
        return self._verdicts

    def look_ahead(self, among: Mask) -> bool:
        """Judges a batch of these nodes if more than that are unknown, and says whether it did."""
        self._catch_up()
        rows = np.flatnonzero(among & (self._verdicts == UNKNOWN))
        if len(rows) <= _BATCH:
            return False
        (batch := self._nodes.nowhere())[rows[:_BATCH]] = True
        for row in np.flatnonzero(batch & (self.verdicts(batch) == HARD)).tolist():
            self.case(row).outline()
        return True

    def verdict(self, row: int) -> int:
        self._catch_up()
        if not self._verdicts.item(row):
            self._verdicts[row] = self.case(row).judge()
        return int(self._verdicts.item(row))

    def is_local(self, among: Mask) -> bool:
        """Whether what these nodes can give depends on no other node."""
        return HARD not in self.verdicts(among)[among] and not self._remote[among].any()

    def long_searches(self, hard: Mask) -> Iterator[tuple[int, Outcome]]:
        """Of nodes whose verdict is HARD, for as long as the steps last."""
        rows, steps, paid = np.flatnonzero(hard), SHARED_STEPS, set[Hashable]()
        for row in rows[np.argsort(self._nodes.ranks()[rows])].tolist():
            case = self.case(row)
            if case not in paid and case.outline() not in paid:
                if steps <= 0:
                    return
                # Where it fails it fails on every like node, and that costs nothing more.
                paid.add(case.outline() if case.search_long().picks is None else case)
                steps -= case.search_long().steps
            yield row, case.search_long()

    def most(self, among: Mask) -> Numbers:
        """`Case.most` of these nodes at least. Do not write to the result."""
        self._catch_up()
        for row in np.flatnonzero(among & (self._most < 0)).tolist():
            self._most[row] = self.case(row).most
        return self._most

    def alternatives(self, feasible: Mask) -> Numbers:
        """For each of these nodes, how far down the lists of firstAvailable its allocation is."""
        self._catch_up()
        for row in np.flatnonzero(feasible & (self._alternatives < 0)).tolist():
            chosen = {(pick.claim, pick.choice.ask.name): pick.choice.place for pick in self.picks(row) or ()}
            self._alternatives[row] = sum(chosen.values())
        return self._alternatives

    def picks(self, row: int) -> tuple[Pick, ...] | None:
        verdict, case = self.verdict(row), self.case(row)
        outcome = case.search_long() if verdict == HARD else case.outcome
        return outcome.picks if outcome else None

    def likeness(self, among: Mask) -> Numbers:
        self._catch_up()
        for row in np.flatnonzero(among & (self._likeness == 0)).tolist():
            self._likeness[row] = self.case(row).likeness() or hash(self._nodes.at(row).name)
        return self._likeness * among

    def case(self, row: int) -> Case:
        found = self._cases.get(row)
        if found is None:
            host, inventory = self._nodes.at(row), self._devices.inventory
            reach = inventory.reach(host)
            try:
                case = Case(
                    self._devices, self._twins, host.name, problem_of(self.specs_on(row), reach, inventory)
                )
            except ProblemError as error:
                case = Case(self._devices, self._twins, host.name, Problem(()), str(error))
            if case.is_remote and not any(each.offer.device.node for each in case.candidates):
                case = self._shared.setdefault(case.problem, case)
            self._remote[row] = case.is_remote
            found = self._cases[row] = (reach, case)
        return found[1]

    def _start(self) -> None:
        capacity = self._nodes.capacity
        self._versions = (self._devices.inventory.version, capacity)
        self._remote_version = self._devices.remote_version
        self._position = self._nodes.position
        self._cases: dict[int, tuple[Reach, Case]] = {}
        self._shared: dict[Problem, Case] = {}
        self._remote = self._nodes.nowhere()
        self._verdicts = np.zeros(capacity, np.int8)
        self._most = np.full(capacity, -1, np.int64)
        self._alternatives = np.full(capacity, -1, np.int64)
        self._likeness = np.zeros(capacity, np.int64)

    def _catch_up(self) -> None:
        nodes, devices = self._nodes, self._devices
        if (
            self._versions != (devices.inventory.version, nodes.capacity)
            or len(self._shared) > 2 * nodes.capacity
        ):
            self._start()
        if self._remote_version != devices.remote_version:
            self._remote_version = devices.remote_version
            self._verdicts[self._remote], self._alternatives[self._remote] = UNKNOWN, -1
        if self._position == nodes.position:
            return
        rows = nodes.touched_since(self._position, nodes.capacity)
        self._position = nodes.position
        for row in range(nodes.capacity) if rows is None else rows:
            self._verdicts[row] = self._likeness[row] = UNKNOWN
            self._alternatives[row] = -1
            host, found = nodes.rows[row], self._cases.get(row)
            if found and not (host and host.node and devices.inventory.reach(host) is found[0]):
                del self._cases[row]
                self._most[row] = -1
