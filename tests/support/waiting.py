"""Polling for a condition, with a time limit."""

import asyncio
import time


def wait_until(condition, what="the condition", timeout=90, interval=0.1):
    """Polls until `condition()` is truthy, and returns that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return value


async def eventually(condition, seconds=90):
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.02)
    return value
