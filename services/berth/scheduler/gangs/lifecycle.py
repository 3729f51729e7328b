"""Every way in which a gang changes phase. docs/architecture.md draws this table."""

from enum import Enum

from msgspec.structs import replace

from berth.model.applications import FAILED, INVALID, RELEASED, RESERVING, RUNNING, WAITING, Gang

# Before a gang is declared, and after its run.
NONE = ""


class Trigger(Enum):
    DECLARED = "declared"
    FOUND_RUNNING = "found with a member bound"
    REJECTED = "its queue can never take it"
    UNREADABLE_HARD = "unreadable and Hard"
    UNREADABLE_SOFT = "unreadable and Soft"
    MENDED = "the declaration changes"
    RESERVED = "it has all its room"
    ROOM_LOST = "it loses room before a member starts"
    TIMED_OUT_HARD = "timeout, Hard"
    TIMED_OUT_SOFT = "timeout, Soft"
    JOINED = "a pod joins a group"
    GATHERED = "its group and its minimum exist"
    INCOMPLETE = "it lacks its group, members or quota"
    NO_GANG = "its group is no gang"
    RUN_ENDED = "all its pods are terminating or gone"


TRANSITIONS = {
    (NONE, Trigger.DECLARED): RESERVING,
    (NONE, Trigger.FOUND_RUNNING): RUNNING,
    (NONE, Trigger.REJECTED): FAILED,
    (NONE, Trigger.UNREADABLE_HARD): INVALID,
    (NONE, Trigger.UNREADABLE_SOFT): RELEASED,
    (RESERVING, Trigger.RESERVED): RUNNING,
    (RESERVING, Trigger.TIMED_OUT_HARD): FAILED,
    (RESERVING, Trigger.TIMED_OUT_SOFT): RELEASED,
    (RUNNING, Trigger.ROOM_LOST): RESERVING,
    (INVALID, Trigger.MENDED): NONE,
    (NONE, Trigger.JOINED): WAITING,
    (WAITING, Trigger.GATHERED): RESERVING,
    (WAITING, Trigger.FOUND_RUNNING): RUNNING,
    (WAITING, Trigger.NO_GANG): RELEASED,
    **{(phase, Trigger.INCOMPLETE): WAITING for phase in (RESERVING, RUNNING, RELEASED)},
    **{
        (phase, Trigger.RUN_ENDED): NONE for phase in (WAITING, RESERVING, RUNNING, RELEASED, FAILED, INVALID)
    },
}


def after(gang: Gang, trigger: Trigger, **changes: object) -> Gang | None:
    phase = TRANSITIONS[gang.phase, trigger]
    return replace(gang, phase=phase, **changes) if phase else None
