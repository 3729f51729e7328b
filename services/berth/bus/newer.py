"""Events that a newer Berth may have written. A decider stops at one, unless an operator has let it pass.

The operator's word is a later record of the same topic, so every reading of the log gives the same verdict.
"""

from contextlib import aclosing

from berth.bus.cursor import Cursor, may_be_newer
from berth.bus.log import Entry, Log
from berth.bus.topics import EVENTS
from berth.model.events import ListEnded
from berth.model.markers import SKIP


async def look_ahead(log: Log, offset: int) -> tuple[int, list[Entry]]:
    """The offset of the last waiver from here on, or 0, and the newer events after it."""
    waived_before, blocking, end = 0, list[Entry](), (await log.bounds(EVENTS)).end
    async with aclosing(Cursor(log, EVENTS, offset)) as cursor:
        async for page in cursor.pages_before(end):
            for entry in page:
                if isinstance(entry.record, ListEnded) and entry.record.kind == SKIP:
                    waived_before, blocking = entry.offset, []
                elif may_be_newer(entry.record):
                    blocking.append(entry)
    return waived_before, blocking
