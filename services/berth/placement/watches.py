"""What a pod that fits nowhere waits for, and an index that finds who waits for a change."""

from collections.abc import Hashable, Iterator

from berth.model.base import Frozen
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.placement.labels import K, Selecting
from berth.placement.marks import marks_of, topic_of
from berth.placement.queries import Namespaces, Query, pod_traits
from berth.placement.reach import NodeSelector, NodeSelectors

ANY_NODE, ANY_NAMESPACE = "node", "namespace"


class Watch(Frozen, frozen=True, cache_hash=True):
    """Any one of these changes stirs it."""

    # A pod that matches leaves its node, or comes to one.
    leaving: tuple[Query, ...] = ()
    arriving: tuple[Query, ...] = ()
    # A pod with this mark leaves, room is freed in this row, or this has changed in storage.
    topics: frozenset[Hashable] = frozenset()
    # Room is freed in a row whose byte is set. It is for more rows than are worth listing.
    rows: bytes = b""
    # A node that one of these selects joins or changes.
    nodes: tuple[NodeSelector, ...] = ()


class _Queries:
    def __init__(self) -> None:
        self.watches: dict[Query, set[Watch]] = {}
        self._index: Selecting[Query] = Selecting()

    def count(self, queries: tuple[Query, ...], watch: Watch, present: bool) -> None:
        for query in queries:
            if query not in self.watches and present:
                self._index.add(query, query.anchors())
            if not _file(self.watches, query, watch, present):
                self._index.discard(query)

    def about(self, pod: Pod, namespaces: Namespaces) -> Iterator[Watch]:
        seen = (pod.namespace, pod.labels, namespaces)
        for query in self._index.candidates(pod_traits(*seen)) if self.watches else ():
            if query.matches(*seen):
                yield from self.watches[query]


class Watches:
    """It is told only of real changes, and never of those in an overlay."""

    def __init__(self, namespaces: Namespaces) -> None:
        # Those that something has happened to, until their owner takes them.
        self.stirred: set[Watch] = set()
        self.count = 0
        self._namespaces = namespaces
        self._leaving, self._arriving = _Queries(), _Queries()
        self._by_topic: dict[Hashable, set[Watch]] = {}
        self._by_rows: dict[bytes, set[Watch]] = {}
        self._by_nodes: NodeSelectors[tuple[Watch, int]] = NodeSelectors()

    def put(self, watch: Watch, present: bool) -> None:
        self.count += 1 if present else -1
        self.stirred.discard(watch)
        self._leaving.count(watch.leaving, watch, present)
        self._arriving.count(watch.arriving, watch, present)
        for topic in watch.topics:
            _file(self._by_topic, topic, watch, present)
        if watch.rows:
            _file(self._by_rows, watch.rows, watch, present)
        for at, selector in enumerate(watch.nodes):
            if present:
                self._by_nodes.add((watch, at), selector)
            else:
                self._by_nodes.discard((watch, at))

    @property
    def any_arriving(self) -> bool:
        return bool(self._arriving.watches)

    def attracted_by(self, pod: Pod) -> Iterator[Watch]:
        return self._arriving.about(pod, self._namespaces)

    def stir(self, topic: Hashable) -> None:
        self.stirred.update(self._by_topic.get(topic, ()))

    def arrived(self, pod: Pod) -> None:
        self.stirred.update(self.attracted_by(pod))

    def left(self, pod: Pod, row: int) -> None:
        self.stirred.update(self._leaving.about(pod, self._namespaces))
        for mark in marks_of(pod.namespace, pod.spec):
            self.stir(topic_of(mark))
        self.freed(row)

    def freed(self, row: int) -> None:
        self.stir(row)
        for rows, watches in self._by_rows.items():
            if row < len(rows) and rows[row]:
                self.stirred.update(watches)

    def node_changed(self, node: Node | None) -> None:
        self.stir(ANY_NODE)
        if node is not None:
            self.stirred.update(watch for watch, _ in self._by_nodes.selecting(node))


def _file(index: dict[K, set[Watch]], key: K, watch: Watch, present: bool) -> bool:
    """Returns whether any is left under the key."""
    if present:
        index.setdefault(key, set()).add(watch)
    elif key in index:
        index[key].discard(watch)
        if not index[key]:
            del index[key]
    return key in index
