"""What is written about restores and stuck producers does a released decider no harm."""

from berth.bus.files import FileStore
from berth.bus.leader import Leader
from berth.bus.local import LocalLog, complete
from berth.bus.topics import EVENTS
from berth.config.settings import Config
from berth.model import markers
from berth.model.base import Map
from berth.model.events import ProducerClaimed, outcome_of, seen_event
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.model.state import ProducerState

ONE_MORE_ROUND = """
import sys
from pathlib import Path
from berth.bus.files import FileStore
from berth.bus.leader import Leader
from berth.bus.local import LocalLog, complete
from berth.config.settings import Config

leader = Leader(LocalLog(FileStore(Path(sys.argv[1]), writable=True)), "scheduler", Config())
complete(leader.recover())
step = complete(leader.step(2000))
complete(leader.snapshot())
print([made.uid for made in step.decisions], step.rejected)
"""


def test_the_release_goes_on_from_a_snapshot_and_markers_of_a_restore(release, tmp_path):
    store = FileStore(tmp_path, writable=True)
    leader = Leader(LocalLog(store), "scheduler", Config())
    complete(leader.recover())
    store.append(
        EVENTS,
        [seen_event(item) for item in (Node("n", "n", Map({"pods": 9})), Pod("a", "a"), Pod("b", "b"))],
    )
    first, _ = complete(leader.step(1000)).decisions
    claim = ProducerClaimed(producer="source", epoch=1)
    every_marker = [
        markers.marker(kind, "source", epoch=1)
        for kind in (markers.RESTORE, markers.RELEASE, markers.SKIP, markers.UNCLAIM)
    ]
    store.append(EVENTS, [outcome_of(first, 0), seen_event(Pod("b", "b", node="n")), claim, every_marker[0]])
    complete(leader.step(1001))
    complete(leader.snapshot())
    written = {record.producer for record in leader.decider.snapshot() if isinstance(record, ProducerState)}
    assert written == {"source", "berth/applied", "berth/unanswered"}
    store.append(EVENTS, [*every_marker, markers.question(), markers.answer(7), seen_event(Pod("c", "c"))])
    store.close()

    assert release.run("-P", "-c", ONE_MORE_ROUND, tmp_path) == "['c'] []\n"

    leader = Leader(LocalLog(FileStore(tmp_path, writable=True)), "scheduler", Config())
    complete(leader.recover())
    assert {record.producer for record in leader.decider.snapshot() if isinstance(record, ProducerState)} == {
        "source",
        "restore-check",
    }
