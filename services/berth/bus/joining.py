"""A decider that is switched on later takes the scheduler's state, and logs it as its own beginning."""

from contextlib import aclosing

from msgspec.structs import replace

from berth import __version__
from berth.bus import snapshots
from berth.bus.history import LATEST, find_start
from berth.bus.log import Committer, Log
from berth.bus.machine import Checkpoint, Setup
from berth.bus.rounds import RoundCursor
from berth.bus.topics import commands_topic, snapshots_topic
from berth.model.rounds import SCHEDULER, Round
from berth.model.state import Progress


async def has_no_past(log: Log, name: str, end: int) -> bool:
    if await snapshots.newest(log, name):
        return False
    rounds = RoundCursor(log, name, (await log.bounds(commands_topic(name))).start, None)
    async with aclosing(rounds):
        return await rounds.next_before(end) is None


async def begin_from_scheduler(
    log: Log, committer: Committer, name: str, setup: Setup, follows_scheduler: bool
) -> Checkpoint | None:
    """None if the scheduler has no snapshot to start from."""
    world = await find_start(log, SCHEDULER, LATEST) if await snapshots.newest(log, SCHEDULER) else None
    if world is None:
        return None
    offset = (await log.bounds(commands_topic(name))).start
    round = Round(
        service=name,
        # Above any round that a trim has made it forget, so that no command's id is used twice.
        number=offset,
        now_ms=world.manifest.round.now_ms,
        events_offset=world.manifest.round.events_offset,
        scheduler_offset=world.manifest.commands_offset if follows_scheduler else 0,
        version=__version__,
    )
    records = [
        replace(record, round=round.number) if isinstance(record, Progress) else record
        for record in world.records
    ]
    manifest = await snapshots.write_snapshot(log, records, round, setup.record, offset)
    await committer.commit({snapshots_topic(name): [manifest]})
    return Checkpoint(manifest, records)
