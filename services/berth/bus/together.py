"""Runs the loops of one service."""

import asyncio
from collections.abc import Coroutine


async def until_first_ends(*loops: Coroutine[None, None, object]) -> None:
    """Cancels the others when one returns or fails. A failure is raised as it is, not in a group."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        endings = await asyncio.gather(*tasks, return_exceptions=True)
    for ending in endings:
        if isinstance(ending, Exception):
            raise ending
