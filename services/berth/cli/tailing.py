"""Prints a log for `berth log tail`."""

import json
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import aclosing
from functools import partial

from berth.bus.log import Entry, Log
from berth.bus.merging import merged
from berth.bus.span import span_of
from berth.cli.listing import Selection, as_deciders_see, record_json, record_text, time_of
from berth.model.times import format_time

_clock = partial(format_time, precision="milliseconds")


async def print_log(log: Log, selection: Selection, last: int | None, follow: bool, as_json: bool) -> None:
    printer = _Printer(as_json, (await span_of(log)).first_ms)
    held: deque[tuple[str, Entry]] | None = None if last is None else deque(maxlen=last)
    async with aclosing(merged(log, follow=follow)) as pages:
        async for page in pages:
            if page is None:
                printer.print(held or ())
                held = None
                continue
            seen = ((topic, Entry(entry.offset, as_deciders_see(topic, entry))) for topic, entry in page)
            chosen = [(topic, entry) for topic, entry in seen if selection.admits(entry.record)]
            if held is None:
                printer.print(chosen)
            else:
                held.extend(chosen)


class _Printer:
    def __init__(self, as_json: bool, start_ms: int) -> None:
        self._line = self._json if as_json else self._text
        self._start_ms = start_ms

    def print(self, entries: Iterable[tuple[str, Entry]]) -> None:
        sys.stdout.writelines(self._line(topic, entry) + "\n" for topic, entry in entries)
        sys.stdout.flush()

    def _json(self, topic: str, entry: Entry) -> str:
        time_ms = time_of(entry.record)
        place = {"topic": topic, "offset": entry.offset, "time": _clock(time_ms) if time_ms else None}
        return json.dumps(record_json(entry.record, self._start_ms) | place)

    def _text(self, topic: str, entry: Entry) -> str:
        time_ms = time_of(entry.record)
        place = f"{topic.removeprefix('commands.')}:{entry.offset}"
        return f"{'-' if time_ms is None else _clock(time_ms):24}  {place:16} {record_text(entry.record)}"
