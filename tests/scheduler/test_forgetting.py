"""Neither a decider nor its standby keeps anything for each thing that has come and gone."""

import gc
from collections import deque
from types import FunctionType, ModuleType

import pytest

from benchmarks.rules import claim, claiming, manifest, storage_class, volume
from berth.bus.machine import Machine
from berth.placement.lru import Lru
from berth.scheduler import decider
from berth.state import pods
from tests.scheduler.stories import by_user, gang, queues
from tests.support import devices, groups, scaling
from tests.support.manifests import HOST, apart, budget, event, node, pod
from tests.support.offline import simulate

TIMES = 60
# Recent changes, and what goes with the cached tallies and pod sets. Each has a bound of its own.
BOUNDED = (".order.changes", ".nodes._touched", ".census._sums", ".census._parts", "._jobs._sets")


def lone_pods(name):
    return [pod(name, owner=name, **apart(HOST, name)), budget(1, name, name), pod(f"{name}-wide", "64")]


def tenants(name):
    return [manifest("Namespace", name), by_user(pod(name, namespace=name), name)]


def pod_groups(name):
    def group(dialect):
        marks, sized = groups.joining(dialect, name, 2), {"minResources": {"cpu": "2"}}
        declared = groups.declared(dialect, name, 2, **sized if dialect == "volcano" else {})
        return [*declared, *(pod(f"{name}-{dialect}{at}", "100m", **marks) for at in range(2))]

    return [each for dialect in groups.DIALECTS for each in group(dialect)]


def task_groups(name):
    return gang(f"{name}-", 2, cpu="1", labels={"applicationId": name})


def storage(name):
    return [volume(name, "n0"), claim(name), claiming(name, name)]


def device_claims(name):
    return [devices.claim(name), pod(name, **devices.uses(claims=[name]))]


def nodes(name):
    return [node(name), pod(name, nodeSelector={HOST: name})]


def long_containers(root):
    """The paths from the root to whatever holds so many things, other than in a cache of bounded size."""
    seen, found, todo = {id(root)}, [], deque([(root, "")])
    while todo:
        each, path = todo.popleft()
        if isinstance(each, dict | set | list | tuple | deque) and len(each) >= TIMES:
            found += [] if any(name in path for name in BOUNDED) else [path]
            continue
        names = {id(value): name for name, value in getattr(each, "__dict__", {}).items()}
        for held in [*getattr(each, "__dict__", {}).values()] or gc.get_referents(each):
            if id(held) not in seen and not isinstance(held, type | ModuleType | FunctionType | Lru):
                seen.add(id(held))
                todo.append((held, f"{path}.{names.get(id(held), '*')}"))
    return found


@pytest.mark.parametrize("kind", [lone_pods, tenants, pod_groups, task_groups, storage, device_claims, nodes])
def test_nothing_is_kept_of_what_has_gone(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(pods, "MAX_TOMBSTONES", 5)
    monkeypatch.setattr(decider, "SWEEP_EVERY_ROUNDS", 5)
    settings = queues(rules=[{"name": "tag", "value": "namespace", "create": True}])
    settings |= scaling.config(scaling.group(cpu="1"), eviction={"hard": {"memory.available": 500}})
    story = [settings, *devices.gpu_nodes(1, 2), storage_class("fast", "kubernetes.io/no-provisioner")]
    for at in range(TIMES):
        for after, change in ((1, "ADDED"), (20, "DELETED")):
            story += [event(1000 * at + after, change, each) for each in kind(f"x{at}")]
    decide, standbys = Machine.decide, {}

    def followed(machine, *arguments):
        step = decide(machine, *arguments)
        standbys.setdefault(machine, Machine(step.round.service)).fold(step)
        return step

    monkeypatch.setattr(Machine, "decide", followed)
    commands = simulate(tmp_path, *story)
    assert sum(command["type"] == "Bind" for command in commands) >= TIMES
    assert len(standbys) == 3
    kept = {machine: long_containers(machine.decider) for machine in (*standbys, *standbys.values())}
    assert not any(kept.values()), str([(each.round.service, paths) for each, paths in kept.items()])
