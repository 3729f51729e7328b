"""`berth`, noting when each pod passes each point on its way: python -m benchmarks.harness.probes run SERVICE

The notes go to the file that MARKS names. The monotonic clock is the same in every process of a machine.
"""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from aiokafka.protocol.produce import ProduceRequest

from berth.bus.kafka.client import Client as KafkaClient
from berth.bus.kafka.log import KafkaLog
from berth.bus.kafka.writer import KafkaCommitter
from berth.bus.machine import Machine
from berth.cli.main import main
from berth.kube.client import Client
from berth.model.commands import Bind
from berth.model.events import PodSeen
from berth.sink.executor import Executor
from berth.source.publisher import Publisher

MARKS = "BERTH_BENCHMARK_MARKS"
# Each point, and what a pod has been through since the one before.
STAGES = {
    "watched": "The API server creates the pod, and the source reads it from its watch",
    "appending": "The source waits for more events",
    "deciding": "The source writes the event, and the scheduler fetches it",
    "decided": "The scheduler decides",
    "committing": "It writes its notes, if it has any",
    "producing": "It encodes the round, and opens a transaction",
    "produced": "It writes the round",
    "fetched": "It commits, Kafka writes the marker, and the sink fetches the round",
    "binding": "The sink waits for its turn",
    "bound": "The API server binds the pod, and the harness reads that from its watch",
}


def read_marks(path: Path) -> dict[str, dict[str, float]]:
    """For each pod, when it first passed each point."""
    marks: dict[str, dict[str, float]] = {}
    for point, name, at in map(str.split, path.read_text().splitlines()):
        marks.setdefault(name, {}).setdefault(point, float(at))
    return marks


def _binds(records: Iterable[object]) -> list[str]:
    return [record.name for record in records if isinstance(record, Bind)]


def _pods(records: Iterable[object]) -> list[str]:
    return [record.pod.name for record in records if isinstance(record, PodSeen) and not record.pod.node]


def _install(file: int) -> None:
    committing: list[str] = []
    decide, send = Machine.decide, KafkaClient.send

    def mark(point: str, names: Iterable[str], at: float = 0) -> None:
        if lines := "".join(f"{point} {name} {at or time.monotonic()}\n" for name in names):
            os.write(file, lines.encode())

    def before(owner: type, method: str, point: str, names: Callable[..., Iterable[str]]) -> None:
        original = getattr(owner, method)

        def marked(self: object, *arguments: Any) -> Any:
            mark(point, names(*arguments))
            return original(self, *arguments)

        setattr(owner, method, marked)

    def marked_decide(*arguments: Any) -> Any:
        began, step = time.monotonic(), decide(*arguments)
        committing[:] = _binds(step.decisions)
        mark("deciding", committing, began)
        mark("decided", committing)
        return step

    async def marked_send(self: KafkaClient, node: int, request: Any, **options: Any) -> Any:
        names = committing if isinstance(request, ProduceRequest) and request._transactional_id else ()
        mark("producing", names)
        response = await send(self, node, request, **options)
        mark("produced", names)
        return response

    Machine.decide, KafkaClient.send = marked_decide, marked_send  # type: ignore[method-assign, assignment]
    before(Publisher, "seen", "watched", lambda item: [item.name] if item.name.startswith("steady") else [])
    before(KafkaLog, "append", "appending", lambda _, records: _pods(records))
    before(KafkaCommitter, "commit", "committing", lambda _: committing)
    before(Executor, "submit", "fetched", lambda command, *_: _binds([command]))
    before(Client, "send", "binding", lambda call: [call.name] * (call.subresource == "binding"))


if __name__ == "__main__":
    _install(os.open(os.environ[MARKS], os.O_WRONLY | os.O_APPEND | os.O_CREAT))
    main()
