"""How long events that give no decider work are gathered."""

import asyncio

import pytest

from berth.bus.batching import Batcher
from berth.model.events import ListEnded
from tests.support.scripted import on_virtual_time


@pytest.mark.parametrize(
    ("count", "urgent_after", "written_after"), [(99, None, 0.25), (100, None, 1), (100, 0.5, 0.5)]
)
@on_virtual_time
async def test_a_flood_is_gathered_for_longer_unless_news_comes(count, urgent_after, written_after):
    loop, writes = asyncio.get_running_loop(), []
    began = loop.time()

    async def write(events):
        writes.append((round(loop.time() - began, 2), len(events)))

    batcher = Batcher(write)
    for _ in range(count):
        batcher.put(ListEnded(kind="Pod"), urgent=False)
    if urgent_after:
        loop.call_later(urgent_after, batcher.put, ListEnded(kind="Node"))
    running = asyncio.create_task(batcher.run())
    await asyncio.sleep(5)
    running.cancel()
    assert writes == [(written_after, count + bool(urgent_after))]
