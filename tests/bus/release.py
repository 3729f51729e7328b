"""Marks today's schemas as released, and writes this format's fixtures: `python -m tests.bus.release`.

With `--again` it replaces those of the last format instead, which is right only until that has shipped.
"""

import hashlib
import json
import shutil
import sys
from contextlib import closing
from pathlib import Path

import msgspec

from berth.bus import schemagen
from berth.bus.archive import export_log
from berth.bus.codec import encode
from berth.bus.files import FileStore
from berth.bus.local import LocalLog, complete
from berth.bus.records import RECORD_TYPES
from berth.bus.schemas import schema_directory, schema_index
from berth.config.loading import load_config
from berth.simulation.inputs import read_inputs
from berth.simulation.run import Simulation
from tests.support.records import filled

FIXTURES = Path(__file__).with_name("formats")
STORY = FIXTURES / "story.yaml"
SNAPSHOT_AT_MS = 30_000


def schema_digests():
    """Of all but the wording, which may improve. Defaults count, although fingerprints ignore them."""

    def digest(file):
        text = (schema_directory() / file).read_text()
        schema = json.loads(text, object_hook=lambda part: {key: part[key] for key in part if key != "doc"})
        return hashlib.sha256(json.dumps(schema).encode()).hexdigest()[:16]

    return {key.hex(): digest(file) for key, file in schema_index().files.items()}


def record_story(directory):
    inputs = read_inputs([STORY])
    config = load_config(None, inputs.configs, from_files=True)
    with closing(FileStore(directory / "log", writable=True, durable=False)) as store:
        simulation = Simulation(config, inputs.events, inputs.start_ms, log=store)
        for _ in simulation.instants():
            if simulation.now_ms - inputs.start_ms == SNAPSHOT_AT_MS:
                for leader in simulation.leaders.values():
                    complete(leader.snapshot())
        with (directory / "log.avro").open("wb") as file:
            complete(export_log(LocalLog(store), file, lambda count: None))


def forget_last_release():
    path = schema_directory() / schemagen.RELEASED_FILE
    last = json.loads(path.read_text())["format"]
    shutil.rmtree(FIXTURES / str(last), ignore_errors=True)
    kept = {key for file in FIXTURES.glob("*/schemas.json") for key in json.loads(file.read_text())}
    path.write_text(json.dumps({"format": max(0, last - 1), "fingerprints": sorted(kept)}))


def main():
    if "--again" in sys.argv[1:]:
        forget_last_release()
    schemagen.write(schema_directory(), release=True)
    directory = FIXTURES / str(schema_index().format)
    if directory.exists():
        sys.exit("No schema has changed since the last release.")
    directory.mkdir()
    samples = {name: filled(kind) for name, kind in RECORD_TYPES.items()}
    lines = (
        msgspec.json.encode([name, encode(each).hex(), each], enc_hook=dict) for name, each in samples.items()
    )
    (directory / "records.jsonl").write_bytes(b"\n".join(lines) + b"\n")
    (directory / "schemas.json").write_text(json.dumps(schema_digests(), indent=2) + "\n")
    record_story(directory)


if __name__ == "__main__":
    main()
