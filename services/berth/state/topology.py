"""Where the levels of the network come from."""

from berth.model.groups import Topology
from berth.state.world import World


def hierarchies(world: World) -> list[tuple[str, ...]]:
    """The configured levels, then each Topology's in order of name."""
    return list(filter(None, (world.config.topology.levels, *(each.levels for each in world.all(Topology)))))


def levels_around(label: str, known: list[tuple[str, ...]]) -> tuple[str, ...]:
    """For Kubernetes' own constraint, which may name any label: one that is no level stands alone."""
    return next((levels for levels in known if label in levels), (label,))
