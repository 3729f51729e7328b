"""Which pods the rounds between two snapshots say something about, so that `why` can pass over the rest."""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import msgpack

from berth.explain.names import is_among, job_names
from berth.model.commands import Unschedulable
from berth.model.pods import Pod
from berth.policy.applications import application_key, reserves_room

# Raise it when the layout changes, or what makes a line in a history. Rounds with another are read instead.
_VERSION = 1
_WAITS_A_BLOCK = 200


class Arrival(msgspec.Struct, array_like=True, gc=False):
    """A pod as it first appeared: enough to tell which pod a query means."""

    uid: str
    namespace: str
    name: str
    first_ms: int
    jobs: tuple[str, ...]
    application: str
    is_placeholder: bool

    @classmethod
    def of(cls, pod: Pod, first_ms: int) -> "Arrival":
        return cls(
            pod.uid,
            pod.namespace,
            pod.name,
            first_ms,
            job_names(pod),
            application_key(pod),
            reserves_room(pod),
        )

    def is_named(self, query: str) -> bool:
        return query == self.uid or is_among(query, self.namespace, (self.name,))

    def outline(self) -> Pod:
        return Pod(self.uid, self.name, self.namespace)


class _Wait(msgspec.Struct, array_like=True, gc=False):
    uid: str
    id: str
    at_ms: int
    reason: str
    message: str


_ARRIVALS, _WAITS = msgpack.Decoder(list[Arrival]), msgpack.Decoder(list[_Wait])


class PodIndex(msgspec.Struct):
    """A look-up unpacks only what the hashes say that it needs."""

    version: int
    after_round: int
    arrival_hashes: bytes
    arrivals: bytes
    mention_hashes: bytes
    waits: list[bytes]
    """A waiting pod is reported anew every few minutes, and reading all those rounds would be no saving."""

    @classmethod
    def of(
        cls,
        after_round: int,
        arrivals: Sequence[Arrival],
        mentions: Iterable[str],
        waits: Sequence[Unschedulable],
    ) -> "PodIndex":
        count = -(-len(waits) // _WAITS_A_BLOCK)
        blocks: dict[int, list[_Wait]] = defaultdict(list)
        for wait in waits:
            blocks[_hash(wait.uid) % count].append(
                _Wait(wait.uid, wait.id, wait.at_ms, wait.reason, wait.message)
            )
        names = (name for each in arrivals for name in (each.uid, each.name, *each.jobs))
        return cls(
            _VERSION,
            after_round,
            _hashes(names),
            _packed(arrivals),
            _hashes(mentions),
            [_packed(blocks[number]) for number in range(count)],
        )

    def to_bytes(self) -> bytes:
        return msgpack.encode(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "PodIndex | None":
        """None for what another version wrote, or what is cut short."""
        try:
            index = msgpack.decode(data, type=cls)
        except msgspec.DecodeError:
            return None
        return index if index.version == _VERSION else None

    def arrivals_for(self, query: str) -> list[Arrival]:
        """The pods that the query names, and the members of the jobs that it names."""
        if not any(_holds(self.arrival_hashes, name) for name in (query, query.partition("/")[2])):
            return []
        arrivals = _ARRIVALS.decode(zlib.decompress(self.arrivals))
        return [it for it in arrivals if it.is_named(query) or is_among(query, it.namespace, it.jobs)]

    def mentions(self, key: str) -> bool:
        """Of a UID or a gang's application key. Very rarely it says yes in error, which costs only time."""
        return _holds(self.mention_hashes, key)

    def waits_of(self, pod: Arrival) -> list[Unschedulable]:
        if not self.waits:
            return []
        block = _WAITS.decode(zlib.decompress(self.waits[_hash(pod.uid) % len(self.waits)]))
        return [
            Unschedulable(namespace=pod.namespace, name=pod.name, **msgspec.structs.asdict(wait))
            for wait in block
            if wait.uid == pod.uid
        ]


def _packed(rows: Sequence[object]) -> bytes:
    return zlib.compress(msgpack.encode(rows), 1)


def _hash(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def _hashes(names: Iterable[str]) -> bytes:
    hashes = sorted(map(_hash, set(names) - {""}))
    return struct.pack(f">{len(hashes)}I", *hashes)


def _holds(hashes: bytes, name: str) -> bool:
    wanted = _hash(name).to_bytes(4)
    place = hashes.find(wanted)
    while place > 0 and place % 4:
        place = hashes.find(wanted, place + 1)
    return place >= 0
