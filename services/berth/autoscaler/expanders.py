"""Which group to grow, when several could help."""

from collections.abc import Callable
from fractions import Fraction

from berth.autoscaler.estimator import Estimate
from berth.model.quantities import CPU, MEMORY, is_extended


def choose(estimates: list[Estimate], expander: str) -> Estimate:
    """The expander's choice. Ties go to the least waste, the fewest idle devices, the most pods, the name."""
    prefer = _EXPANDERS[expander]
    return min(
        estimates, key=lambda e: (prefer(e), _waste(e), _idle_devices(e), -len(e.placements), e.group.name)
    )


def _unused(option: Estimate, resource: str) -> Fraction:
    offered = option.template.node.allocatable.get(resource, 0) * len(option.nodes)
    asked = sum(run.spec.requests.get(resource, 0) * pods for run, pods in option.taken)
    return Fraction(offered - asked, offered) if offered else Fraction(0)


def _waste(option: Estimate) -> Fraction:
    return _unused(option, CPU) + _unused(option, MEMORY)


def _idle_devices(option: Estimate) -> Fraction:
    devices = filter(is_extended, option.template.node.allocatable)
    return sum((_unused(option, resource) for resource in devices), Fraction(0))


_EXPANDERS: dict[str, Callable[[Estimate], Fraction | int]] = {
    "least-waste": _waste,
    "most-pods": lambda option: -len(option.placements),
    "priority": lambda option: -option.group.spec.priority,
}
