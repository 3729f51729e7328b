"""What a gang asks for, however it was declared."""

from collections.abc import Iterable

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
    # Whether it is evicted whole, where no member says.
    whole: bool = False
    # A node label of which all its members must share one value.
    required_level: str = ""


def goes_whole(spec: GangSpec, members: Iterable[Pod]) -> bool:
    """Whether the gang is evicted whole rather than left below its minimum."""
    modes = {pod.annotations.get(keys.DISRUPTION, "").strip().lower() for pod in members}
    return "gang" in modes or (spec.whole and "pod" not in modes)


def disruption_warnings(pod: Pod, default: str = "pod") -> list[str]:
    mode = pod.annotations.get(keys.DISRUPTION, "pod")
    known = mode.strip().lower() in _DISRUPTION_MODES
    return (
        [] if known else [f"{keys.DISRUPTION} is {mode[:40]!r}, neither gang nor pod, so it means {default}"]
    )
