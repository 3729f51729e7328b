"""Questions about which pods are meant, and sums of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from msgspec.structs import replace

from berth.model.base import EMPTY, Frozen, Map
from berth.model.objects import NAMESPACE_NAME_LABEL
from berth.model.pods import PodTerm
from berth.model.selectors import Requirement, Selector
from berth.placement.labels import (
    NOTHING,
    Anchors,
    LabelTest,
    Trait,
    Values,
    has_any,
    label_test,
    selector_test,
    traits_in,
    traits_of,
)

# Not valid label keys, so no real label can collide with them.
CONTROLLER_LABEL = " controller"
NAMESPACE, _OF_NAMESPACE = " namespace", " namespace/"
MAX_WEIGHT = 100

# The labels of each namespace.
Namespaces = Mapping[str, Map[str]]


class Scope(Frozen, frozen=True):
    """The namespaces that are named, and those that pass the test."""

    names: frozenset[str]
    test: LabelTest | None = None

    def has(self, namespace: str, namespaces: Namespaces) -> bool:
        if namespace in self.names:
            return True
        return self.test is not None and self.test.passes(_labels_of(namespace, namespaces))

    def anchors(self) -> list[Anchors]:
        named = traits_in(NAMESPACE, self.names)
        if self.test is None:
            return [named]
        wanted = self.test.wanted.items()
        return [named + traits_in(_OF_NAMESPACE + key, values) for key, values in wanted]


class Query(Frozen, frozen=True, cache_hash=True):
    """The pods that pass the test, and lie in every one of these scopes."""

    test: LabelTest
    scopes: tuple[Scope, ...]
    # If there are any, only the pods that have one of these labels.
    excepted: Map[Values] = EMPTY

    def matches(self, namespace: str, labels: Mapping[str, str], namespaces: Namespaces) -> bool:
        if not self.test.passes(labels) or (self.excepted and not has_any(labels, self.excepted)):
            return False
        return self.covers(namespace, namespaces)

    def covers(self, namespace: str, namespaces: Namespaces) -> bool:
        for scope in self.scopes:  # noqa: SIM110 - a generator would double the cost
            if not scope.has(namespace, namespaces):
                return False
        return True

    def anchors(self) -> list[Anchors]:
        anchors = [*self.test.anchors(), *(each for scope in self.scopes for each in scope.anchors())]
        if self.excepted:
            anchors.append([trait for pair in self.excepted.items() for trait in traits_in(*pair)])
        return anchors

    @property
    def selects_namespaces(self) -> bool:
        return any(scope.test for scope in self.scopes)

    def signed_parts(self) -> Iterator[tuple["Query", int]]:
        """No index finds the pods that lack a label. They are all pods, less those that have it."""
        if not self.test.barred:
            yield self, 1
            return
        wider = Query(LabelTest(self.test.wanted, others=self.test.others), self.scopes)
        yield from ((wider, 1), (replace(wider, excepted=self.test.barred), -1))


class Sum(Frozen, frozen=True, cache_hash=True):
    """Counts a pod with the weight of each query that it matches."""

    parts: tuple[tuple[Query, int], ...]
    # The exceptions are counted apart, since many sums differ only in them.
    exceptions: "Sum | None" = None


def sum_of(weighted: Iterable[tuple[Query, int]]) -> Sum:
    parts: Counter[Query] = Counter()
    exceptions: Counter[Query] = Counter()
    for query, weight in weighted:
        for part, sign in query.signed_parts():
            (parts if sign > 0 else exceptions)[part] += sign * weight
    return Sum(tuple(parts.items()), Sum(tuple(exceptions.items())) if exceptions else None)


@lru_cache(maxsize=4096)
def count_of(query: Query) -> Sum:
    return sum_of([(query, 1)])


@lru_cache(maxsize=16_384)
def term_query(namespace: str, *terms: PodTerm) -> Query:
    """The pods that all of these terms are about."""
    selectors = [term.selector for term in terms if term.selector is not None]
    test = label_test(requirement for selector in selectors for requirement in selector.requirements)
    scopes = dict.fromkeys(_scope(term, namespace) for term in terms)
    named = [scope.names for scope in scopes if scope.test is None]
    common = [Scope(frozenset.intersection(*named))] if named else []
    selecting = (scope for scope in scopes if scope.test is not None)
    return Query(test if len(selectors) == len(terms) else NOTHING, (*common, *selecting))


@lru_cache(maxsize=4096)
def sums_by_key(namespace: str, terms: tuple[PodTerm, ...], weighted: bool) -> dict[str, Sum]:
    """The terms of one topology key are counted together, so their number costs nothing later."""
    by_key: dict[str, list[tuple[Query, int]]] = {}
    for term in terms:
        weight = bounded(term.weight) if weighted else 1
        by_key.setdefault(term.topology_key, []).append((term_query(namespace, term), weight))
    return {key: sum_of(queries) for key, queries in by_key.items()}


def bounded(weight: int) -> int:
    """An API server allows no more, and another producer's larger weight must not overflow a sum."""
    return max(-MAX_WEIGHT, min(weight, MAX_WEIGHT))


def pod_traits(namespace: str, labels: Mapping[str, str], namespaces: Namespaces) -> list[Trait]:
    around = {_OF_NAMESPACE + key: value for key, value in _labels_of(namespace, namespaces).items()}
    return [(NAMESPACE, namespace), *traits_of(labels), *traits_of(around)]


def controller_selector(controller_uid: str) -> Selector:
    return Selector((Requirement(CONTROLLER_LABEL, "In", (controller_uid,)),))


def _labels_of(namespace: str, namespaces: Namespaces) -> Mapping[str, str]:
    return namespaces.get(namespace) or {NAMESPACE_NAME_LABEL: namespace}


def _scope(term: PodTerm, namespace: str) -> Scope:
    if term.namespace_selector is None:
        return Scope(frozenset(term.namespaces or (namespace,)))
    return Scope(frozenset(term.namespaces), selector_test(term.namespace_selector))
