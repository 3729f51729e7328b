"""Says whose lists a decider waits for, since it decides nothing meanwhile."""

import asyncio
from collections.abc import Callable

from berth.hosting.context import Context
from berth.state.decider import WorldDecider
from berth.state.producers import describe_awaited

PATIENCE_SECONDS = 20
_LOOK_SECONDS = 1
# Any producer can make up names.
_MAX_SERIES = 50


async def report_awaited(context: Context, decider: Callable[[], object]) -> None:
    """A list that ends soon is routine, and shows only in the metric."""
    labels = ("service", "producer", "kind")
    gauge = context.metrics.gauge("awaited_list_seconds", "How long a decider has waited for a list.", labels)
    since: dict[tuple[str, str], float] = {}
    loop, said = asyncio.get_running_loop(), ""
    try:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            now, current = loop.time(), decider()
            kinds = current.world.producers.awaited_kinds() if isinstance(current, WorldDecider) else {}
            awaited = [(producer, kind) for producer in kinds for kind in kinds[producer]][:_MAX_SERIES]
            for ended in since.keys() - awaited:
                gauge.remove(context.service, *ended)
            since = {key: since.get(key, now) for key in awaited}
            for key, began in since.items():
                gauge.labels(context.service, *key).set(now - began)
            overdue = any(now - began >= PATIENCE_SECONDS for began in since.values())
            # Any other trouble is the host's to report, and to end.
            if overdue and context.trouble in ("", said):
                context.not_ready(said := f"deciding nothing until {describe_awaited(kinds)}")
            elif said and context.trouble == said:
                context.ready()
    finally:
        for key in since:
            gauge.remove(context.service, *key)
