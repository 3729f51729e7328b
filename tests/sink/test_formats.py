"""A sink and the commands of other releases."""

import asyncio

import pytest

from berth.bus.log import DamagedLogError, NewerFormatError
from berth.bus.records import Unreadable
from berth.bus.schemas import schema_index
from berth.bus.topics import SINK, commands_topic
from berth.kube.calls import Reply
from berth.model.commands import Bind
from berth.model.events import SINK_FORMAT, Outcome, ProducerClaimed
from tests.support.sinks import Bench, command


class Agreeable:
    async def send(self, call):
        return Reply(201)


@pytest.mark.parametrize(("declared", "error"), [(99, NewerFormatError), (0, DamagedLogError)])
async def test_it_finishes_what_came_before_a_record_that_it_cannot_read_and_stops_there(declared, error):
    bench = Bench(Agreeable())
    before, after = command(Bind, "before", node="n"), command(Bind, "after", node="n")
    await bench.issue(before, Unreadable(cause="unknown", data=b"\xc3\x01newformat", format=declared), after)
    for _ in ("the first sink", "and its successor"):
        with pytest.raises(error, match=r"offset 2 of commands\.scheduler"):
            async with bench.running():
                await asyncio.wait([bench.task])
        assert [outcome.command_id for outcome in bench.events(Outcome)] == [before.id]
        assert (await bench.log.load_offsets(SINK))[commands_topic("scheduler")] == 2


async def test_it_announces_its_format_and_repeats_it_in_each_outcome():
    async with Bench(Agreeable()).running() as bench:
        outcome = await bench.apply(command(Bind, "pod", node="n"))
    assert bench.events(ProducerClaimed) == [ProducerClaimed(producer=SINK_FORMAT, epoch=outcome.epoch)]
    assert outcome.epoch == schema_index().format
