"""What holds the deciders up, for `doctor`, and the records with which an operator gets them going."""

from typing import NamedTuple, cast

from berth.bus.history import LATEST, open_history
from berth.bus.log import Entry, Log
from berth.bus.newer import look_ahead
from berth.bus.topics import EVENTS
from berth.hindsight.playback import scheduler_name
from berth.hosting.clock import now_ms
from berth.model import markers
from berth.model.errors import InputError
from berth.state.decider import WorldDecider
from berth.state.producers import Producers

_OPERATOR = "operator"


class Holdups(NamedTuple):
    producers: Producers
    """As of the scheduler's last round."""
    newer: list[Entry]
    """Events from there on that only a newer Berth can read."""


async def holdups(log: Log) -> Holdups:
    producers, offset = Producers(), (await log.bounds(EVENTS)).start
    if (name := await scheduler_name(log)) is not None:
        async with open_history(log, name, LATEST) as history:
            machine = history.machine()
            async for step in history:
                machine.fold(step)
        if machine.started:
            producers, offset = (
                cast(WorldDecider, machine.decider).world.producers,
                machine.round.events_offset,
            )
    return Holdups(producers, (await look_ahead(log, offset))[1])


async def release(log: Log, producer: str, unclaim: bool) -> list[str]:
    """Returns the kinds that were awaited."""
    producers = (await holdups(log)).producers
    awaited = producers.awaited_kinds()
    if unclaim and not producers.has_claim(producer):
        raise InputError(f"the scheduler has read no claim of {producer!r}")
    if not unclaim and producer not in awaited:
        others = f"only of {', '.join(map(repr, awaited))}" if awaited else "nor of any other producer"
        raise InputError(f"the scheduler waits for no list of {producer!r}, {others}")
    await log.append(
        EVENTS, [markers.marker(markers.UNCLAIM if unclaim else markers.RELEASE, producer, now_ms())]
    )
    return awaited.get(producer, [])


async def skip(log: Log, dry_run: bool) -> list[Entry]:
    """Returns the events that no longer stop a decider."""
    _, newer = await look_ahead(log, (await log.bounds(EVENTS)).start)
    if newer and not dry_run:
        await log.append(EVENTS, [markers.marker(markers.SKIP, _OPERATOR, now_ms())])
    return newer
