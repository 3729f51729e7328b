"""Questions about which pods are meant, and an index that finds the questions a pod answers."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from berth.model.base import Frozen, Map
from berth.model.objects import NAMESPACE_NAME_LABEL
from berth.model.pods import PodTerm
from berth.model.selectors import Requirement, Selector

# Not a valid label key, so no real label can collide with it.
CONTROLLER_LABEL = " controller"
K = TypeVar("K", bound=Hashable)


class Scope(Frozen, frozen=True):
    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


class Query(Frozen, frozen=True, cache_hash=True):
    """The pods that lie in every one of these scopes."""

    scopes: tuple[Scope, ...]

    def matches(self, namespace: str, labels: Mapping[str, str], namespaces: Mapping[str, Map[str]]) -> bool:
        for scope in self.scopes:
            if scope.selector is None or not scope.selector.matches(labels):
                return False
            if namespace in scope.namespaces:
                continue
            known = namespaces.get(namespace) or {NAMESPACE_NAME_LABEL: namespace}
            if scope.namespace_selector is None or not scope.namespace_selector.matches(known):
                return False
        return True

    def anchors(self) -> tuple[tuple[str, str], ...] | None:
        """Labels of which every match has exactly one, or None if there are no such labels."""
        for scope in self.scopes:
            if scope.selector is None:
                return ()
            for requirement in scope.selector.requirements:
                if requirement.operator == "In":
                    return tuple((requirement.key, value) for value in dict.fromkeys(requirement.values))
        return None


def term_query(namespace: str, *terms: PodTerm) -> Query:
    return Query(tuple(_scope(term, namespace) for term in terms))


def controller_selector(controller_uid: str) -> Selector:
    return Selector((Requirement(CONTROLLER_LABEL, "In", (controller_uid,)),))


def _scope(term: PodTerm, namespace: str) -> Scope:
    unset = not term.namespaces and term.namespace_selector is None
    return Scope(term.selector, (namespace,) if unset else term.namespaces, term.namespace_selector)


class QueryIndex(Generic[K]):
    def __init__(self) -> None:
        self._by_anchor: dict[tuple[str, str] | None, dict[K, Query]] = {}
        self.version = 0

    def __bool__(self) -> bool:
        return bool(self._by_anchor)

    def add(self, key: K, query: Query) -> None:
        self.version += 1
        for anchor in self._slots(query):
            self._by_anchor.setdefault(anchor, {})[key] = query

    def remove(self, key: K, query: Query) -> None:
        self.version += 1
        for anchor in self._slots(query):
            del self._by_anchor[anchor][key]
            if not self._by_anchor[anchor]:
                del self._by_anchor[anchor]

    def matching(
        self, namespace: str, labels: Mapping[str, str], namespaces: Mapping[str, Map[str]]
    ) -> Iterator[K]:
        for anchor in (None, *labels.items()):
            for key, query in self._by_anchor.get(anchor, {}).items():
                if query.matches(namespace, labels, namespaces):
                    yield key

    @staticmethod
    def _slots(query: Query) -> tuple[tuple[str, str] | None, ...]:
        anchors = query.anchors()
        return (None,) if anchors is None else anchors
