"""What a gang asks for, however it was declared."""

from berth.model import keys
from berth.model.base import Frozen
from berth.model.pods import Pod

_DISRUPTION_MODES = ("gang", "pod")


class Role(Frozen, frozen=True):
    """Like members, of which so many must start together."""

    name: str
    minimum: int
    # A pod with what each of them may ask of a node.
    template: Pod


class GangSpec(Frozen, frozen=True):
    roles: tuple[Role, ...] = ()
    # How long it may hold part of its room, or unused room.
    timeout_ms: int = 0
    # Whether it fails at its timeout, where otherwise its pods go one by one.
    hard: bool = False


def goes_whole(pod: Pod) -> bool:
    """Whether the member asks that its gang be evicted whole rather than left below its minimum."""
    return pod.annotations.get(keys.DISRUPTION, "").strip().lower() == "gang"


def disruption_warnings(pod: Pod) -> list[str]:
    mode = pod.annotations.get(keys.DISRUPTION, "pod")
    known = mode.strip().lower() in _DISRUPTION_MODES
    return [] if known else [f"{keys.DISRUPTION} is {mode[:40]!r}, neither gang nor pod, so it means pod"]
