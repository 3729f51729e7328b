"""Creates placeholders."""

import msgspec

from berth.kube.calls import PODS, Call
from berth.model.commands import CreatePlaceholder
from berth.sink.attempt import Again, Attempt, require


async def create_placeholder(command: CreatePlaceholder, attempt: Attempt) -> None:
    reply = await attempt.send(
        Call("create", PODS, command.namespace, body=msgspec.json.decode(command.manifest))
    )
    if reply.ok or reply.fields.get("reason") == "AlreadyExists":
        return
    if reply.status == 409:
        raise Again(reply.message)
    # Quota is tested before the name is, so a repeat can be refused for the room that the first one took.
    if await attempt.read(PODS, command.namespace, command.name) is None:
        require(reply)
