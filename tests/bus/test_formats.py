"""Records of a later format, made by changing a type as a later release would."""

import msgspec
import pytest

from berth.bus import formats, schemagen
from berth.bus.leader import Leader
from berth.bus.local import LocalLog
from berth.bus.memory import MemoryStore
from berth.bus.topics import EVENTS
from berth.config.settings import Config
from berth.model.base import EMPTY, Frozen, Map
from berth.model.events import SINK_FORMAT, SINK_PRODUCER, Outcome, ProducerClaimed
from tests.support.toy_decider import node_seen, pod_seen


def struct(name, *fields):
    return msgspec.defstruct(name, fields, bases=(Frozen,), frozen=True)


def crate(part, *others):
    either = part
    for other in others:
        either |= other
    return struct(
        "Crate",
        ("first", part),
        ("many", tuple[part, ...], ()),
        ("by_name", Map[part], EMPTY),
        ("maybe", tuple[part, ...] | None, None),
        ("either", either | None, None),
    )


Part, Bolt = struct("Part", ("name", str), ("colour", str, "grey")), struct("Bolt", ("size", int))
Crate = crate(Part, Bolt)
OLD_SCHEMA = schemagen.schema_of(crate(struct("Part", ("name", str))))
PLAIN, RED = Part("a"), Part("a", "red")


@pytest.mark.parametrize(
    ("value", "held"),
    [
        (Crate(PLAIN), True),
        (Crate(PLAIN, (PLAIN,), Map({"k": PLAIN}), (PLAIN,), PLAIN), True),
        (Crate(RED), False),
        (Crate(PLAIN, many=(PLAIN, RED)), False),
        (Crate(PLAIN, by_name=Map({"k": RED})), False),
        (Crate(PLAIN, maybe=(RED,)), False),
        (Crate(PLAIN, either=RED), False),
        (Crate(PLAIN, either=Bolt(1)), False),
    ],
)
def test_an_older_schema_holds_a_value_only_if_nothing_of_it_would_be_lost(value, held):
    assert formats._holds(Crate, OLD_SCHEMA, {})(value) is held


def outcome(epoch):
    return Outcome(producer=SINK_PRODUCER, epoch=epoch, command_id="c", command_type="Bind", applied=True)


ANNOUNCEMENT = ProducerClaimed(producer=SINK_FORMAT, epoch=7)


@pytest.mark.parametrize(
    ("heard", "applicable"),
    [
        ([], False),
        ([ANNOUNCEMENT], True),
        ([ANNOUNCEMENT, outcome(7)], True),
        ([ANNOUNCEMENT, outcome(0)], False),
    ],
    ids=["no announcement", "announced", "the same sink answers", "the sink was rolled back"],
)
async def test_a_newer_command_is_logged_only_while_the_sink_can_apply_it(heard, applicable, monkeypatch):
    monkeypatch.setattr("berth.bus.leader.format_of", lambda record: 7)
    log = LocalLog(MemoryStore())
    await log.append(EVENTS, [*heard, node_seen("n", allocatable=Map({"pods": 1})), pod_seen("p")])
    leader = Leader(log, "scheduler", Config())
    await leader.recover()
    if applicable:
        assert len((await leader.step(0)).decisions) == 1
    else:
        with pytest.raises(RuntimeError, match="has not announced"):
            await leader.step(0)
