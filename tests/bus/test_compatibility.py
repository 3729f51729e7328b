"""Whatever a released version wrote, this one reads."""

import json
import shutil
from contextlib import closing

import msgspec
import pytest

from berth.bus.archive import import_log, verify
from berth.bus.codec import HEADER_BYTES, decode, encode
from berth.bus.files import FileStore
from berth.bus.history import LATEST, open_history
from berth.bus.leader import Leader
from berth.bus.local import LocalLog
from berth.bus.memory import MemoryStore
from berth.bus.schemagen import RELEASED_FILE
from berth.bus.schemas import read_schema
from berth.config.settings import Config
from berth.model.rounds import DECIDERS
from tests.bus.release import FIXTURES, schema_digests

FORMATS = range(1, read_schema(RELEASED_FILE)["format"] + 1)


@pytest.fixture(params=FORMATS)
def released(request):
    return FIXTURES / str(request.param)


def test_a_released_schema_never_changes(released):
    assert json.loads((released / "schemas.json").read_text()).items() <= schema_digests().items()


def shared_part(new, old):
    """`new` without the fields that have been added since."""
    if isinstance(old, dict):
        return {key: shared_part(new[key], value) for key, value in old.items()}
    return [shared_part(*pair) for pair in zip(new, old, strict=True)] if isinstance(old, list) else new


def test_each_types_released_bytes_mean_what_they_did(released):
    for line in (released / "records.jsonl").read_text().splitlines():
        name, text, meaning = json.loads(line)
        data = bytes.fromhex(text)
        record = decode(data)
        assert type(record).__name__ == name
        assert shared_part(json.loads(msgspec.json.encode(record, enc_hook=dict)), meaning) == meaning
        again = encode(record)
        assert again == data or again[:HEADER_BYTES] != data[:HEADER_BYTES]


async def folded(log, name, since_ms):
    async with open_history(log, name, since_ms) as history:
        assert (history.start is None) == (since_ms is None)
        machine = history.machine()
        async for step in history:
            machine.fold(step)
    return [*machine.decider.snapshot()]


@pytest.mark.parametrize("name", DECIDERS)
async def test_a_released_log_folds_to_what_its_snapshot_and_its_export_give(released, name):
    imported = LocalLog(MemoryStore())
    with (released / "log.avro").open("rb") as file:
        await import_log(imported, file, "export", verify(file, "export"), lambda count: None)
    with closing(FileStore(released / "log")) as store:
        state = await folded(LocalLog(store), name, None)
        assert await folded(LocalLog(store), name, LATEST) == state
    assert await folded(imported, name, LATEST) == state


async def test_a_scheduler_carries_on_from_a_released_log(released, tmp_path):
    with closing(FileStore(shutil.copytree(released / "log", tmp_path / "log"), writable=True)) as store:
        leader = Leader(LocalLog(store), "scheduler", Config(scheduler_names=("*",)))
        await leader.recover()
        assert (await leader.step(0, force=True)).decisions == []
    pods = leader.decider.world.pods.by_uid
    assert pods["early"].node == "first"
    assert pods["late"].node.startswith("workers")
