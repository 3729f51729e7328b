"""A source on a log in memory, for tests."""

import asyncio
import contextlib

from berth.bus.local import LocalLog
from berth.bus.memory import MemoryStore
from berth.bus.topics import EVENTS
from berth.config.settings import Config
from berth.hosting.context import Context
from berth.model.events import NodeSeen, ObjectSeen, PodSeen
from berth.source.service import serve
from tests.support.logs import stored_records
from tests.support.waiting import eventually


class Running:
    def __init__(self, context, task):
        self.context = context
        self.task = task

    def events(self, kind=object):
        if self.task.done():
            self.task.result()
        return [record for record in stored_records(self.context.log, EVENTS) if isinstance(record, kind)]

    def items(self, kind=object, name=None):
        seen = self.events(PodSeen | NodeSeen | ObjectSeen)
        items = [getattr(event, event.__struct_fields__[-1]) for event in seen]
        return [item for item in items if isinstance(item, kind) and name in (None, item.name)]

    async def latest(self, kind, name, condition=lambda item: True):
        return (await eventually(lambda: [item for item in self.items(kind, name)[-1:] if condition(item)]))[
            0
        ]

    async def ready(self):
        await eventually(lambda: self.events() and not self.context.trouble)


@contextlib.asynccontextmanager
async def running_source(kubeconfig, config=None, log=None):
    context = Context(
        "source", config or Config(), log or LocalLog(MemoryStore()), kubeconfig=str(kubeconfig)
    )
    task = asyncio.create_task(serve(context))
    try:
        yield Running(context, task)
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
