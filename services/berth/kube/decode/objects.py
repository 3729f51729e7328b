"""Decodes an object of any kind, from plain data or straight from the API server's bytes."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from berth.kube.decode import pods, storage
from berth.kube.decode.kinds import TABLE, Kind
from berth.kube.decode.manifest import Shape, convert
from berth.kube.decode.metadata import Manifest
from berth.kube.decode.requests import Demand, effective_requests
from berth.model.errors import InputError
from berth.model.objects import Item, object_key
from berth.model.pods import Pod

DECODED_KINDS = tuple(row.name for row in TABLE)


@cache
def _row(kind: str) -> tuple[Kind, msgspec.json.Decoder[Any]]:
    (row,) = (row for row in TABLE if row.name == kind)
    return row, msgspec.json.Decoder(row.shape)


class _Whereabouts(Shape):
    node_name: str = ""
    scheduler_name: str = ""


class _Remains(Manifest):
    """What can still be read of a pod whose spec cannot."""

    spec: _Whereabouts = msgspec.field(default_factory=_Whereabouts)
    status: storage.Phase = msgspec.field(default_factory=storage.Phase)


class _Demanding(Shape):
    spec: Demand


def decode_object(kind: str, manifest: Mapping[str, object], *, offline: bool = False) -> Item:
    """`offline` fills in what an API server would have, for a manifest that none has stored."""
    row, _ = _row(kind)
    try:
        if kind == "Pod":
            return pods.decode_pod(manifest, offline=offline)
        return row.build(convert(manifest, row.shape), offline)
    except InputError as error:
        raise InputError(f"{describe(kind, manifest)}: {error}") from None


def describe(kind: str, manifest: object) -> str:
    """Names an object in a message, however malformed it is."""
    metadata = manifest.get("metadata") if isinstance(manifest, Mapping) else None
    if not isinstance(metadata, Mapping) or not metadata.get("name"):
        return kind
    return f"{kind} {object_key(str(metadata.get('namespace') or ''), str(metadata['name'])):.320}"


def decode_raw(kind: str, raw: bytes | msgspec.Raw) -> Item:
    """An object as the API server sent it. A pod that cannot be read is refused, not lost."""
    row, decoder = _row(kind)
    try:
        return row.build(decoder.decode(raw), False)
    except (msgspec.DecodeError, InputError, UnicodeError, RecursionError):
        plain = parse_json(raw)
    try:
        return row.build(convert(plain, row.shape), False)
    except InputError as error:
        if kind != "Pod":
            raise InputError(f"{describe(kind, plain)}: {error}") from None
        return _refused_pod(plain, str(error))


def parse_json(raw: bytes | msgspec.Raw) -> object:
    try:
        return msgspec.json.decode(raw)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"not JSON: {error}") from None


def _refused_pod(plain: object, cause: str) -> Pod:
    remains = convert(plain, _Remains)
    spec = pods.Spec(node_name=remains.spec.node_name, scheduler_name=remains.spec.scheduler_name)
    pod = pods.build_pod(pods.PodManifest(remains.metadata, spec, pods.Status(remains.status.phase)), False)
    # If it runs, its room must be charged whatever else is wrong with it.
    with suppress(InputError):
        requests, _ = effective_requests(convert(plain, _Demanding).spec, None, offline=False)
        pod = replace(pod, spec=replace(pod.spec, requests=requests))
    return pods.refuse(pod, f"an unreadable field ({cause:.200})")
