"""Keeps an older command from landing on a node or a group after a newer one."""

import re

from berth.kube.calls import Json, dig
from berth.model.commands import ScaleGroup, TaintNode
from berth.model.events import STALE
from berth.sink.attempt import Finished
from berth.sink.replies import unchanged_since

# Holds the time and id of the last command applied to the object. Every write that follows a look at it is
# conditional on the resourceVersion, so no older command can land once a newer one has.
LAST_COMMAND = "berth/last-command"


def stamp_of(command: ScaleGroup | TaintNode) -> dict[str, str]:
    return {LAST_COMMAND: f"{command.at_ms} {command.id}"}


def claim(command: ScaleGroup | TaintNode, found: Json) -> Json:
    """The metadata of a patch that records the command as the object's latest, unless there is a newer."""
    last = dig(found, "metadata", "annotations", LAST_COMMAND) or ""
    if _age(last) > _age(stamp_of(command)[LAST_COMMAND]):
        raise Finished(STALE, f"a newer command has been applied: {last}", proven=True)
    return unchanged_since(found) | {"annotations": stamp_of(command)}


def _age(stamp: str) -> list[int]:
    """Time, round and index. Time comes first, since rounds count from 1 again in a log started afresh."""
    return [int(number) for number in re.findall(r"[0-9]{1,19}", stamp)]
