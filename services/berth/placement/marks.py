"""What an occupant leaves on its node, besides its requests, that other pods must heed."""

from collections import Counter
from collections.abc import Hashable
from functools import lru_cache

from berth.model.base import Frozen
from berth.model.pods import PodSpec
from berth.placement.queries import Query, bounded, term_query

REQUIRED_AFFINITY_WEIGHT = 1
ANY_VOLUME = ("volume",)


class TermMark(Frozen, frozen=True, cache_hash=True):
    """A part of an occupant's term, as it bears on newcomers. Weight 0 forbids; any other is a preference."""

    query: Query
    topology_key: str
    weight: int


Mark = TermMark | tuple[str | int | bool, ...]


def topic_of(mark: Mark) -> Hashable:
    """What a pod waits on if the mark keeps it out."""
    return mark.query if isinstance(mark, TermMark) else mark


def port_mark(protocol: str, port: int, ip: str = "") -> Mark:
    """Without an address, the mark that every use of the port leaves."""
    return ("port", protocol, port, ip)


def disk_mark(disk_id: str, shareable: bool) -> Mark:
    return ("disk", disk_id, shareable)


def claim_mark(namespace: str, name: str) -> Mark:
    return ("claim", namespace, name)


@lru_cache(maxsize=4096)
def marks_of(namespace: str, spec: PodSpec) -> Counter[Mark]:
    """How often it leaves each. The exceptions to a term count below zero. Do not write to the result."""
    marks = Counter[Mark](
        (
            *(port_mark(port.protocol, port.port, ip) for port in spec.host_ports for ip in ("", port.ip)),
            *(disk_mark(disk.id, disk.shareable) for disk in spec.disks if disk.exclusive),
            *(claim_mark(namespace, claim.name) for claim in spec.claims),
            *(ANY_VOLUME for _ in (*spec.claims, *spec.disks)),
        )
    )
    for term, weight in (
        *((term, 0) for term in spec.anti_affinity),
        *((term, REQUIRED_AFFINITY_WEIGHT) for term in spec.affinity),
        *((term, bounded(term.weight)) for term in spec.preferred_pods if term.weight),
    ):
        for query, sign in term_query(namespace, term).signed_parts():
            marks[TermMark(query, term.topology_key, weight)] += sign
    return marks
