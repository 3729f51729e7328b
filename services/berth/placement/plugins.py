"""Filters, scores and queue orders from users' own packages, found by entry point."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import NamedTuple

from berth.model.errors import InputError
from berth.model.pods import Pod
from berth.placement.rules.base import Rule
from berth.placement.scores.preferences import Preference

ENTRY_POINTS = "berth.plugins"


class QueueOrder:
    """Orders waiting jobs of one priority, where earlier orders leave a tie. Age breaks the rest."""

    def rank(self, pod: Pod) -> int:
        """Lower goes first. A gang is ranked by a pod like the members of its first role."""
        raise NotImplementedError


class Plugins(NamedTuple):
    filters: tuple[type[Rule], ...] = ()
    scores: tuple[type[Preference], ...] = ()
    orders: tuple[QueueOrder, ...] = ()

    def rank(self, pod: Pod) -> tuple[int, ...]:
        by_priority = (-pod.spec.priority,)
        return (*by_priority, *[order.rank(pod) for order in self.orders]) if self.orders else by_priority


NO_PLUGINS = Plugins()


def installed(wanted: Iterable[str]) -> tuple[str, ...]:
    """Each plugin as the log records it: name==version, with no version if it is not installed."""
    names = (each.partition("==")[0] for each in wanted)
    found = {name: _entry_point(name) for name in names}
    return tuple(f"{name}=={at.dist.version}" if at and at.dist else name for name, at in found.items())


def require(wanted: Iterable[str]) -> tuple[str, ...]:
    """Like `installed`, for a decider that is about to run. A missing filter would be a rule ignored."""
    found = installed(wanted)
    for name in found:
        if "==" not in name:
            known = ", ".join(sorted(entry_points(group=ENTRY_POINTS).names)) or "none"
            raise InputError(
                f"plugins: no installed package offers {name!r:.80}; those installed are {known}"
            )
    return found


@cache
def load_plugins(wanted: tuple[str, ...]) -> Plugins:
    """Leaves out those that are not installed, as reading a log decides nothing."""
    filters, scores, orders = [], [], []
    for name in dict.fromkeys(each.partition("==")[0] for each in wanted):
        if (entry_point := _entry_point(name)) is None:
            continue
        try:
            plugin = entry_point.load()
        except Exception as error:  # Importing it runs the user's code.
            raise InputError(f"plugins: {name} cannot be loaded: {error!r}") from error
        if not isinstance(plugin, type) or not issubclass(plugin, Rule | Preference | QueueOrder):
            raise InputError(f"plugins: {name} is not a subclass of Filter, Score or QueueOrder")
        if issubclass(plugin, Rule):
            filters.append(plugin)
        if issubclass(plugin, Preference):
            scores.append(plugin)
        if issubclass(plugin, QueueOrder):
            orders.append(plugin())
    return Plugins(tuple(filters), tuple(scores), tuple(orders)) if wanted else NO_PLUGINS


def _entry_point(name: str) -> EntryPoint | None:
    return next(iter(entry_points(group=ENTRY_POINTS, name=name)), None)
