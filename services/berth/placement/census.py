"""Counts, node by node, of the occupants that match a query or leave a mark."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from itertools import chain
from operator import attrgetter

import numpy as np

from berth.model.base import Map
from berth.model.pods import Pod
from berth.placement.columns import Numbers
from berth.placement.hosts import NOMINATED, SETTLED, TERMINATING, Occupant
from berth.placement.labels import K, Labelled, Selecting, traits_in
from berth.placement.lru import Lru
from berth.placement.marks import Mark, TermMark, marks_of, topic_of
from berth.placement.nodes import NodeTable
from berth.placement.queries import CONTROLLER_LABEL, MAX_WEIGHT, NAMESPACE, Query, Sum, count_of, pod_traits

_TALLY_CELLS = 6_000_000
# Up to so many cells are quicker to add up than an array is.
_FEW_CELLS = 8
_REPLICA_CONTROLLERS = ("ReplicaSet", "StatefulSet", "ReplicationController")

# Occupants by row * 3 + presence.
Cells = dict[int, int]


def replica_controller(pod: Pod) -> str:
    owner = pod.owner
    if owner is None or not owner.controller or owner.kind not in _REPLICA_CONTROLLERS:
        return ""
    return owner.uid or f"{owner.kind}/{owner.name}"


class Tally:
    __slots__ = ("_counts", "totals")

    def __init__(self, capacity: int, weighted: bool = False) -> None:
        self._counts: Numbers = np.zeros((3, capacity), np.int64 if weighted else np.int32)
        self.totals = [0, 0, 0]

    def __add__(self, other: "Tally") -> "Tally":
        both = Tally(0)
        both._counts = self._counts + other._counts
        both.totals = [one + two for one, two in zip(self.totals, other.totals, strict=True)]
        return both

    def add(self, cell: int, count: int) -> None:
        row, presence = divmod(cell, 3)
        self._counts[presence, row] += count
        self.totals[presence] += count

    def add_all(self, sources: list[Cells], weights: list[int]) -> int:
        """Returns how many cells there were."""
        sizes = list(map(len, sources))
        if sum(sizes) <= 4 * _FEW_CELLS:
            for cells, weight in zip(sources, weights, strict=True):
                for cell, count in cells.items():
                    self.add(cell, weight * count)
            return sum(sizes)
        places = np.fromiter(chain.from_iterable(sources), np.int64)
        counts = np.fromiter(chain.from_iterable(map(dict.values, sources)), np.int64) * np.repeat(
            weights, sizes
        )
        np.add.at(self._counts, (places % 3, places // 3), counts.astype(self._counts.dtype))
        self.totals = self._counts.sum(axis=1).tolist()
        return len(places)

    def placed(self) -> Numbers:
        """Without nominees. It goes by no total, since weights of both signs can cancel there."""
        counts: Numbers = self._counts[SETTLED] + self._counts[TERMINATING]
        return counts

    def per_node(self, *, terminating: bool = True, nominated: bool = True) -> Numbers:
        """For weights of one sign. Do not write to the result."""
        counts: Numbers = self._counts[SETTLED]
        if terminating and self.totals[TERMINATING]:
            counts = counts + self._counts[TERMINATING]
        if nominated and self.totals[NOMINATED]:
            counts = counts + self._counts[NOMINATED]
        return counts


class _Cohort:
    """Occupants of one priority that no query can tell apart."""

    __slots__ = ("cells", "labels", "namespace", "priority", "tallies", "version")

    def __init__(self, namespace: str, labels: Map[str], controller: str, priority: int) -> None:
        self.namespace = namespace
        self.priority = priority
        self.labels = {**labels, CONTROLLER_LABEL: controller} if controller else labels
        self.cells: Cells = {}
        # Those that count it, each with its weight there.
        self.tallies: tuple[tuple[Tally, int], ...] = ()
        self.version = -1


class _Terms:
    """The occupants' terms that have one query."""

    __slots__ = ("by_key", "hard", "soft")

    def __init__(self) -> None:
        # By topology key, how often each mark is left.
        self.by_key: dict[str, dict[TermMark, int]] = {}
        self.hard = self.soft = 0


class Census:
    """Sparse counts are always kept. A dense tally is built when asked for, and kept up while cached."""

    def __init__(self, nodes: NodeTable) -> None:
        self.namespaces: dict[str, Map[str]] = {}
        # While it stays equal, so does which terms a pod matches.
        self.terms_version = 0
        # How many of the occupants' terms keep other pods away, and how many only score.
        self.hard_terms = self.soft_terms = 0
        self._nodes = nodes
        self._cohorts: dict[tuple[str, Map[str], str, int], _Cohort] = {}
        self._labelled: Labelled[_Cohort] = Labelled()
        self._marks: dict[Mark, Cells] = {}
        # By a mark's topic, the priorities of those who leave it.
        self._priorities: dict[Hashable, dict[int, int]] = {}
        self._terms: dict[Query, _Terms] = {}
        self._selecting: Selecting[Query] = Selecting()
        self._last_asked: tuple[object, dict[Query, _Terms]] = None, {}
        self._sums_version = 0
        self._drop_tallies()

    def _drop_tallies(self) -> None:
        self._capacity = self._nodes.capacity
        self._tallies: Lru[Sum | Mark, Tally] = Lru(max(64, min(4096, _TALLY_CELLS // self._capacity)))
        # Each part of a cached sum, by its place there.
        self._parts: Selecting[tuple[Sum, int]] = Selecting()
        self._sums: dict[Sum, Tally] = {}
        self._sums_version += 1

    def set_namespace(self, name: str, labels: Map[str] | None) -> None:
        cohorts = self._labelled.anchored([[(NAMESPACE, name)]])
        self._recount(cohorts, -1)
        if labels is None:
            del self.namespaces[name]
        else:
            self.namespaces[name] = labels
        self.terms_version += 1
        for cohort in cohorts:
            self._labelled.discard(cohort)
            self._file(cohort)
        self._recount(cohorts, 1)

    def count(self, occupant: Occupant, row: int, sign: int) -> None:
        if row >= self._capacity:
            self._drop_tallies()
        pod, cell = occupant.pod, row * 3 + occupant.presence
        key = (pod.namespace, pod.labels, replica_controller(pod), pod.spec.priority)
        cohort = self._cohorts.get(key)
        if cohort is None:
            cohort = self._cohorts[key] = _Cohort(*key)
            self._file(cohort)
        _add(cohort.cells, cell, sign)
        if self._sums:
            for tally, weight in self._tallies_of(cohort):
                tally.add(cell, sign * weight)
        if not cohort.cells:
            self._labelled.discard(self._cohorts.pop(key))
        if marks := marks_of(pod.namespace, pod.spec):
            for mark, count in marks.items():
                self._count_mark(mark, cell, sign * count)
                _add(priorities := self._priorities.setdefault(topic := topic_of(mark), {}), key[3], sign)
                if not priorities:
                    del self._priorities[topic]

    def is_marked(self, mark: Mark) -> bool:
        return mark in self._marks

    def any_below(self, priority: int, queries: Iterable[Query], topics: Iterable[Hashable]) -> bool:
        """Whether an occupant of lower priority matches one of the queries, or has a mark on a topic."""
        return any(min(self._priorities.get(topic, (priority,))) < priority for topic in topics) or any(
            cohort.priority < priority for query in queries for cohort in self._matching(query)
        )

    def terms_about(self, pod: Pod) -> dict[Query, _Terms]:
        """The parts of occupants' terms that this pod matches, in no set order. Do not write to it."""
        asked = (self.terms_version, pod.namespace, pod.labels)
        if asked != self._last_asked[0]:
            seen = (pod.namespace, pod.labels, self.namespaces)
            queries = self._selecting.candidates(pod_traits(*seen)) if self._terms else ()
            self._nodes.effort += 2 * len(queries)
            self._last_asked = asked, {query: self._terms[query] for query in queries if query.matches(*seen)}
        return self._last_asked[1]

    def is_subject_to(self, pod: Pod, *, hard: bool) -> bool:
        """Whether some occupant has such a term about this pod."""
        count = 0
        for terms in self.terms_about(pod).values() if (self.hard_terms if hard else self.soft_terms) else ():
            count += terms.hard if hard else terms.soft
        return count > 0

    def terms_by_key(self, pod: Pod, *, hard: bool) -> dict[str, Numbers]:
        """By topology key and node: how many terms keep the pod away, or what those that score it weigh."""
        sums: dict[str, Numbers] = {}
        few: dict[str, list[TermMark]] = {}
        for terms in self.terms_about(pod).values():
            for key in terms.by_key.keys() & self._nodes.label_keys():
                for mark in terms.by_key[key]:
                    if hard == bool(mark.weight):
                        continue
                    if len(self._marks[mark]) <= _FEW_CELLS:
                        few.setdefault(key, []).append(mark)
                        continue
                    counts = self.tally(mark).per_node(nominated=hard)
                    counts = counts if hard else counts * np.int64(mark.weight)
                    sums[key] = sums[key] + counts if key in sums else counts
        for key, marks in few.items():
            counts = np.zeros(self._nodes.capacity, np.int64)
            for mark in marks:
                for cell, count in self._marks[mark].items():
                    if hard or cell % 3 != NOMINATED:
                        counts[cell // 3] += count * (mark.weight or 1)
            sums[key] = sums[key] + counts if key in sums else counts
        return sums

    def repels(self, occupant: Pod, pod: Pod, key: str) -> bool:
        """Whether the occupant has a term with this topology key that keeps the pod away."""
        marks = marks_of(occupant.namespace, occupant.spec)
        return sum(marks[TermMark(query, key, 0)] for query in self.terms_about(pod)) > 0

    def tally(self, subject: Query | Sum | Mark) -> Tally:
        """Read it before the cluster changes."""
        if self._capacity != self._nodes.capacity:
            self._drop_tallies()
        if isinstance(subject, Query):
            subject = count_of(subject)
        if isinstance(subject, Sum) and subject.exceptions is not None:
            return self.tally(subject.exceptions) + self.tally(Sum(subject.parts))
        return self._tallies.get(subject) or self._build(subject)

    def weight_in(self, subject: Sum, occupant: Pod) -> int:
        """How much this occupant adds to the sum."""
        if subject.exceptions is not None:
            return self.weight_in(subject.exceptions, occupant) + self.weight_in(Sum(subject.parts), occupant)
        tally = self.tally(subject)
        cohort = self._cohorts[
            occupant.namespace, occupant.labels, replica_controller(occupant), occupant.spec.priority
        ]
        return dict(self._tallies_of(cohort)).get(tally, 0)

    def _build(self, subject: Sum | Mark) -> Tally:
        if isinstance(subject, Sum):
            tally = self._sums[subject] = Tally(
                self._capacity, sum(abs(w) for _, w in subject.parts) > MAX_WEIGHT
            )
            self._sums_version += 1
            sources = self._sources(subject)
        else:
            tally, sources = Tally(self._capacity), [([self._marks.get(subject, {})], [1])]
        for cells, weights in sources:
            self._nodes.effort += tally.add_all(cells, weights) // 2
        if isinstance(dropped := self._tallies.put(subject, tally), Sum):
            del self._sums[dropped]
            self._sums_version += 1
            for at in range(len(dropped.parts)):
                self._parts.discard((dropped, at))
        return tally

    def _sources(self, subject: Sum) -> list[tuple[list[Cells], list[int]]]:
        """The cells that it counts, and their weights. It also files each part for later occupants."""
        # Queries that differ only in labels which no pod has find the same cohorts.
        alike: dict[Hashable, tuple[Query, int]] = {}
        for at, (query, weight) in enumerate(subject.parts):
            self._parts.add((subject, at), anchors := query.anchors())
            exact = len(subject.parts) > 1 and not (query.test.others or query.selects_namespaces)
            key = self._labelled.in_use(anchors) if exact else query
            alike[key] = query, weight + alike.get(key, (query, 0))[1]
        by_weight: defaultdict[int, Counter[_Cohort]] = defaultdict(Counter)
        for query, weight in alike.values():
            by_weight[weight].update(cohorts := self._matching(query))
            self._nodes.effort += len(cohorts) // 4
        return [
            ([cohort.cells for cohort in matches], [weight * times for times in matches.values()])
            for weight, matches in by_weight.items()
        ]

    def _matching(self, query: Query) -> set[_Cohort]:
        cohorts = self._labelled.anchored(query.anchors())
        if query.test.barred or query.test.others:
            return {c for c in cohorts if query.matches(c.namespace, c.labels, self.namespaces)}
        if query.selects_namespaces:
            names = set(map(attrgetter("namespace"), cohorts))
            if outside := [name for name in names if not query.covers(name, self.namespaces)]:
                cohorts -= self._labelled.anchored([traits_in(NAMESPACE, frozenset(outside))])
        return cohorts

    def _file(self, cohort: _Cohort) -> None:
        cohort.version = -1
        self._labelled.add(cohort, pod_traits(cohort.namespace, cohort.labels, self.namespaces))

    def _tallies_of(self, cohort: _Cohort) -> tuple[tuple[Tally, int], ...]:
        if cohort.version != self._sums_version:
            weights: dict[Tally, int] = defaultdict(int)
            parts = self._parts.candidates(self._labelled.traits(cohort))
            self._nodes.effort += 2 * len(parts)
            for subject, at in parts:
                query, weight = subject.parts[at]
                if query.matches(cohort.namespace, cohort.labels, self.namespaces):
                    weights[self._sums[subject]] += weight
            cohort.version, cohort.tallies = self._sums_version, tuple(weights.items())
        return cohort.tallies

    def _recount(self, cohorts: set[_Cohort], sign: int) -> None:
        for cohort in cohorts:
            for tally, weight in self._tallies_of(cohort):
                for cell, count in cohort.cells.items():
                    tally.add(cell, sign * weight * count)

    def _count_mark(self, mark: Mark, cell: int, count: int) -> None:
        cells = self._marks.get(mark)
        if cells is None:
            cells = self._marks[mark] = {}
        _add(cells, cell, count)
        if (tally := self._tallies.peek(mark)) is not None:
            tally.add(cell, count)
        if not cells:
            del self._marks[mark]
        if isinstance(mark, TermMark):
            self._count_term(mark, count)

    def _count_term(self, mark: TermMark, count: int) -> None:
        query, key = mark.query, mark.topology_key
        if (terms := self._terms.get(query)) is None:
            terms = self._terms[query] = _Terms()
            self._selecting.add(query, query.anchors())
            self.terms_version += 1
        if mark.weight:
            terms.soft, self.soft_terms = terms.soft + count, self.soft_terms + count * (not query.excepted)
        else:
            terms.hard, self.hard_terms = terms.hard + count, self.hard_terms + count * (not query.excepted)
        _add(terms.by_key.setdefault(key, {}), mark, count)
        if not terms.by_key[key]:
            del terms.by_key[key]
        if not terms.by_key:
            del self._terms[query]
            self._selecting.discard(query)
            self.terms_version += 1


def _add(counts: dict[K, int], key: K, more: int) -> None:
    if count := counts.get(key, 0) + more:
        counts[key] = count
    else:
        del counts[key]
