"""`berth`, but its rounds and writes get stuck in the way that the file named by TRAP says."""

import asyncio
import os
import time
from pathlib import Path

from berth.bus.kafka.writer import Appender
from berth.bus.leader import Leader
from berth.cli.main import main

TRAP = Path(os.environ["TRAP"])


def way():
    return TRAP.read_text() if TRAP.exists() else ""


def trapped(original):
    async def method(*arguments):
        while way() == "spin":
            pass
        while way() == "block":
            time.sleep(0.2)
        if way() == "await":
            await asyncio.Event().wait()
        return await original(*arguments)

    return method


def slowed(original):
    def method(*arguments):
        time.sleep(0.5 if way() == "slow restore" else 0)
        return original(*arguments)

    return method


if __name__ == "__main__":
    Leader.step = trapped(Leader.step)
    Appender.append = trapped(Appender.append)
    Leader._fold = slowed(Leader._fold)
    main()
