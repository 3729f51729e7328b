"""The two strategies. Each formula takes one node's load, or arrays of all, and gives equal results."""

from collections.abc import Callable
from typing import Any, NamedTuple

from berth.model.pods import PodSpec
from berth.model.quantities import CPU, MEMORY
from berth.placement.hosts import is_accelerator

# Scores run from 0 to this, times their weight: kube-scheduler's 100 points, with finer steps.
FULL = 10_000
Least = Callable[[Any, Any], Any]


class Ask(NamedTuple):
    cpu: float
    memory: float
    padded_cpu: float
    padded_memory: float
    devices: float


def ask_of(spec: PodSpec) -> Ask:
    cpu, memory = spec.requests.get(CPU, 0), spec.requests.get(MEMORY, 0)
    return Ask(
        float(cpu),
        float(memory),
        float(cpu + spec.unrequested.get(CPU, 0)),
        float(memory + spec.unrequested.get(MEMORY, 0)),
        float(sum(amount for resource, amount in spec.requests.items() if is_accelerator(resource))),
    )


def spread(load: Any, ask: Ask, least: Least) -> Any:
    """Prefers the emptiest node, and one whose cpu and memory fill evenly."""
    cpu, memory, padded_cpu, padded_memory, _, cpu_unit, memory_unit, _ = load
    used = least(padded_cpu + ask.padded_cpu * cpu_unit, 1.0)
    used += least(padded_memory + ask.padded_memory * memory_unit, 1.0)
    imbalance = abs(least(cpu + ask.cpu * cpu_unit, 1.0) - least(memory + ask.memory * memory_unit, 1.0))
    return (4.0 - used - imbalance) * (FULL / 2)


def pack(load: Any, ask: Ask, least: Least) -> Any:
    """Prefers the fullest node, unless the pod would leave accelerators short of cpu or memory.

    An accelerator is stranded to the extent that the share of them still free exceeds the share of
    cpu or memory still free.
    """
    _, _, cpu, memory, devices, cpu_unit, memory_unit, device_unit = load
    cpu_after = least(cpu + ask.padded_cpu * cpu_unit, 1.0)
    memory_after = least(memory + ask.padded_memory * memory_unit, 1.0)
    idle = (1.0 - devices) * (device_unit > 0)
    idle_after = idle - ask.devices * device_unit
    stranded = -least(least(1.0 - cpu, 1.0 - memory) - idle, 0.0)
    stranded_after = -least(least(1.0 - cpu_after, 1.0 - memory_after) - idle_after, 0.0)
    newly_stranded = -least(stranded - stranded_after, 0.0)
    harm = least(newly_stranded * _STRANDING_STEEPNESS, 1.0)
    fullness = 1.0 - idle_after if ask.devices else (cpu_after + memory_after) * 0.5 * (1.0 - idle)
    return (2.0 * (1.0 - harm) + (1.0 - newly_stranded) + fullness) * (FULL / 2)


# Stranding a sixteenth of a node's accelerators already outweighs any gain in fullness.
_STRANDING_STEEPNESS = 8.0

STRATEGIES: dict[str, Callable[[Any, Ask, Least], Any]] = {"spread": spread, "pack": pack}
