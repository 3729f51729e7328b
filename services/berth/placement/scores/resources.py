"""The two strategies. Each formula takes one node's load, or arrays of all, and gives equal results."""

from collections.abc import Callable
from typing import Any, NamedTuple

from berth.model.pods import PodSpec
from berth.model.quantities import CPU, MEMORY
from berth.placement.hosts import is_accelerator

# Scores run from 0 to this, times their weight: kube-scheduler's 100 points, with finer steps.
FULL = 10_000
# A share below this is rounding error.
_NONE = 1e-9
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
    """Prefers the fullest node, unless the pod would leave its idle accelerators short of cpu or memory.

    A pod that needs no accelerator goes to a node with idle ones only as a last resort.
    """
    _, _, cpu, memory, devices, cpu_unit, memory_unit, device_unit = load
    cpu_after = least(cpu + ask.padded_cpu * cpu_unit, 1.0)
    memory_after = least(memory + ask.padded_memory * memory_unit, 1.0)
    idle = (1.0 - devices) * (device_unit > 0)
    idle_after = idle - ask.devices * device_unit
    relief = _stranded(idle, cpu, memory, least) - _stranded(idle_after, cpu_after, memory_after, least)
    fullness = 2.0 - idle_after if ask.devices else (cpu_after + memory_after) / 2 + (idle < _NONE)
    return (3.0 * (1.0 + least(relief, 0.0)) + fullness) * (FULL * 2 / 5)


def _stranded(idle: Any, cpu: Any, memory: Any, least: Least) -> Any:
    """The part of a node's idle accelerators that lacks its proportion of cpu or memory."""
    return -least(least(1.0 - cpu, 1.0 - memory) - idle, 0.0) / (abs(idle) + _NONE)


STRATEGIES: dict[str, Callable[[Any, Ask, Least], Any]] = {"spread": spread, "pack": pack}
