"""A decider's log, cut at its snapshots."""

from typing import NamedTuple

from berth.bus import snapshots
from berth.bus.history import has_beginning
from berth.bus.log import Log
from berth.bus.records import Snapshot
from berth.explain.pod_index import PodIndex


class Stretch(NamedTuple):
    start: Snapshot | None
    """None for as early as the log allows."""
    end: Snapshot | None
    """None for the last."""
    pods: PodIndex | None
    """Without an index, its rounds must be read to know what they hold."""


async def stretches_of(log: Log, name: str, until_ms: int) -> list[Stretch]:
    """The last begins with the newest snapshot up to that time. Other neighbours with no index are joined."""
    listed = await snapshots.list_with_indexes(log, name)
    usable = await snapshots.continuable(log, name, [manifest for manifest, _ in listed])
    kept = {manifest.round.number for manifest in usable if manifest.round.now_ms <= until_ms}
    # No index lists the pods that are already there where a trimmed log begins.
    whole = await has_beginning(log, name, [manifest for manifest, _ in listed])
    found: list[Stretch] = []
    start: Snapshot | None = None
    for manifest, data in listed:
        after_round = start.round.number if start else 0
        if manifest.round.number not in kept or manifest.round.number <= after_round:
            continue
        index = PodIndex.from_bytes(data) if whole or start else None
        if index is not None and index.after_round == after_round:
            found.append(Stretch(start, manifest, index))
        elif found and found[-1].pods is None:
            found[-1] = found[-1]._replace(end=manifest)
        else:
            found.append(Stretch(start, manifest, None))
        start = manifest
    return [*found, Stretch(start, None, None)]
