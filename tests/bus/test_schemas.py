import json
import shutil

import msgspec
import pytest

from berth.bus import codec, formats, schemagen, schemas
from berth.bus.records import RECORD_TYPES
from berth.bus.schemas import read_schema, schema_directory, schema_index
from berth.model.base import Frozen
from berth.model.errors import BerthError
from berth.model.state import Tombstone


def test_the_schemas_are_in_step_with_the_model():
    directory = schema_directory()
    found = {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*.*")}
    assert found == schemagen.generate(directory), "run `python -m berth.bus.schemagen`"


def undocumented(schema):
    if isinstance(schema, list):
        for branch in schema:
            yield from undocumented(branch)
    elif isinstance(schema, dict):
        if "name" in schema and not schema.get("doc"):
            yield schema["name"]
        for key in ("fields", "type", "items", "values"):
            yield from undocumented(schema.get(key))


def test_every_record_and_field_is_documented():
    found = {file: [*undocumented(read_schema(file))] for file in schema_index().files.values()}
    assert {file: names for file, names in found.items() if names} == {}


@pytest.fixture
def scratch_schemas(tmp_path, monkeypatch):
    """A released copy of schemas/ that the codec reads, and a way to make it read the copy afresh."""
    directory = shutil.copytree(schema_directory(), tmp_path / "schemas")
    schemagen.write(directory, release=True)
    monkeypatch.setattr(schemas, "schema_directory", lambda: directory)

    def forget():
        for cached in (schema_index, formats.versions, codec._decoder, codec._encoder):
            cached.cache_clear()

    forget()
    yield directory, forget
    forget()


def test_a_changed_type_retires_its_schema_and_old_records_still_read(scratch_schemas, monkeypatch):
    directory, forget = scratch_schemas
    old, old_format = codec.encode(Tombstone("u", 5)), schema_index().format
    fields = [("uid", str), ("cause", str, "Deleted"), ("created_ms", int, 0)]
    changed = msgspec.defstruct("Tombstone", fields, bases=(Frozen,), frozen=True)
    monkeypatch.setitem(RECORD_TYPES, "Tombstone", changed)

    schemagen.write(directory)
    forget()

    retired = json.loads((directory / f"retired/Tombstone.{old[2:10].hex()}.avsc").read_text())
    assert [field["name"] for field in retired["fields"]] == ["uid", "created_ms"]
    assert schema_index().format == old_format + 1
    assert codec.decode(old) == changed("u", "Deleted", 5)
    assert (codec.encode(changed("u", created_ms=5)), codec.format_of(changed("u"))) == (old, 1)
    new = changed("u", "Evicted")
    assert (codec.decode(codec.encode(new)), codec.format_of(new)) == (new, old_format + 1)


@pytest.mark.parametrize(
    ("name", "lacking"), [("Tombstone", "Tombstone.cause"), ("Epitaph", "Epitaph.cause")]
)
def test_a_type_that_is_ahead_of_its_schema_is_not_encoded(name, lacking):
    ahead = msgspec.defstruct(
        name, [("uid", str), ("created_ms", int), ("cause", str)], bases=(Frozen,), frozen=True
    )
    with pytest.raises(BerthError, match=f"lacks {lacking}: run .*schemagen"):
        codec.encode(ahead("u", 5, "Deleted"))


def test_nor_is_one_whose_part_is_ahead():
    usage = msgspec.defstruct("Usage", [("node", str), ("heat", int)], bases=(Frozen,), frozen=True)
    ahead = msgspec.defstruct("UsageSampled", [("usage", usage | None)], bases=(Frozen,), frozen=True)
    with pytest.raises(BerthError, match=r"lacks Usage\.heat"):
        codec.encode(ahead(usage("n", 1)))
