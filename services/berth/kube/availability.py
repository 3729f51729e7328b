"""Asks whether the cluster serves a kind, in which version, and whether this account may follow it."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from berth.kube.calls import Call, Resource
from berth.kube.client import REQUEST_SECONDS, Client, StreamError
from berth.kube.decode.kinds import Kind
from berth.kube.watched import resource_of


class Availability(NamedTuple):
    version: str = ""
    """Empty if the kind is absent, so that there are no objects."""
    forbidden: bool = False
    """There may be objects, and nothing is known of them."""

    @property
    def readable(self) -> bool:
        return bool(self.version) and not self.forbidden


async def availabilities(client: Client, kinds: Sequence[Kind]) -> dict[Kind, Availability]:
    """Leaves out a kind about which the API server gives no clear answer just now."""
    answers = await asyncio.gather(*(_availability(client, kind) for kind in kinds))
    return {kind: found for kind, found in zip(kinds, answers, strict=True) if found is not None}


async def _availability(client: Client, kind: Kind) -> Availability | None:
    try:
        for version in kind.versions:
            # Permission is tested before existence, so a refusal says nothing until discovery has spoken.
            if await _is_served(client, resource := resource_of(kind, version)):
                return Availability(version, await _is_forbidden(client, resource))
    except StreamError:
        return None
    # A proxy that has lost the API server also answers 404.
    return Availability() if (await client.get("/version")).ok else None


async def _is_served(client: Client, resource: Resource) -> bool:
    reply = await client.send(Call("get", Resource(resource.group, resource.version, "")))
    if not reply.ok and reply.status not in (403, 404):
        raise StreamError(reply)
    served = reply.fields.get("resources")
    if isinstance(served, list):
        return any(isinstance(entry, dict) and entry.get("name") == resource.plural for entry in served)
    return reply.status != 404


async def _is_forbidden(client: Client, resource: Resource) -> bool:
    nothing = (("fieldSelector", "metadata.name=none"), ("resourceVersion", "0"), ("timeoutSeconds", "1"))
    watch = Call("list", resource, query=(("watch", "true"), *nothing))
    try:
        if not (reply := await client.send(Call("list", resource, query=(("limit", "1"),)))).ok:
            raise StreamError(reply)
        async with contextlib.aclosing(client.stream(watch, REQUEST_SECONDS)) as chunks:
            await anext(chunks)
    except StreamError as error:
        if error.reply.status != 403:
            raise
        return True
    return False
