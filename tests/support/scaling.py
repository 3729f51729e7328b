"""Builders for autoscaling tests, and a scheduler and autoscaler whose cluster the test plays itself."""

import json

from berth.bus.leader import Leader
from berth.bus.local import LocalLog, complete
from berth.bus.memory import MemoryStore
from berth.bus.topics import EVENTS
from berth.config.validation import build_config
from berth.kube.decode.objects import decode_object
from berth.model.commands import Command
from berth.model.events import gone_event, outcome_of, seen_event
from berth.model.scaling import ScaleVerdict
from tests.support.manifests import node, pod

CA = "cluster-autoscaler.kubernetes.io/"


def group(name="g", min=0, max=10, priority=0, **template):
    return {"name": name, "min": min, "max": max, "priority": priority, "template": node("t", **template)}


def config(*groups, **keys):
    return {"kind": "BerthConfig", "nodeGroups": list(groups or [group()]), **keys}


def member(name, group="g", labels=None, annotations=None, ready=True, **fields):
    manifest = node(name, labels={"berth/node-group": group, **(labels or {})}, **fields)
    manifest["metadata"]["annotations"] = annotations or {}
    manifest["status"]["conditions"] = [{"type": "Ready", "status": str(ready)}]
    return manifest


def gang(name, *task_groups, **fields):
    """The members of task groups given as (name, count, resources)."""
    text = json.dumps([{"name": n, "minMember": count, "minResource": r} for n, count, r in task_groups])
    return [
        pod(
            f"{name}-{task}{index}",
            cpu=None,
            requests=resources,
            labels={"applicationId": name},
            annotations={
                "yunikorn.apache.org/task-groups": text,
                "yunikorn.apache.org/task-group-name": task,
            },
            **fields,
        )
        for task, count, resources in task_groups
        for index in range(count)
    ]


def sizes(commands):
    """(time, group, size) of each ScaleGroup among `berth simulate`'s lines."""
    return [(c["at"], c["group"], c["size"]) for c in commands if c["type"] == "ScaleGroup"]


def decoded(item):
    return decode_object(item["kind"], item, offline=True) if isinstance(item, dict) else item


class Rig:
    """Nothing answers a command unless the test does."""

    def __init__(self, document, limit=2000):
        self.config = build_config({key: value for key, value in document.items() if key != "kind"})
        self.store = MemoryStore()
        self.leaders = {
            service: Leader(LocalLog(self.store), service, self.config, limit=limit)
            for service in ("scheduler", "autoscaler")
        }
        for leader in self.leaders.values():
            complete(leader.recover())
        self.now_ms = 1000
        self.decisions = []

    @property
    def autoscaler(self):
        return self.leaders["autoscaler"].decider

    def verdict(self, uid):
        """The autoscaler's latest word on a pod that is still waiting."""
        held = (record for record in self.autoscaler.snapshot() if isinstance(record, ScaleVerdict))
        return next((verdict for verdict in held if uid in verdict.uids), None)

    def publish(self, *events):
        self.store.append(EVENTS, events)

    def see(self, *items):
        self.publish(*(seen_event(decoded(item), self.now_ms) for item in items))

    def lose(self, *items):
        self.publish(*(gone_event(decoded(item), self.now_ms) for item in items))

    def answer(self, command, reason=""):
        self.publish(outcome_of(command, self.now_ms, reason))

    def step(self, service):
        step = complete(self.leaders[service].step(self.now_ms))
        self.decisions += step.decisions if step else []
        return step

    def run(self, after_seconds=0, services=("scheduler", "autoscaler")):
        """Gives the services a round each in turn until all is quiet. Returns the autoscaler's commands."""
        self.now_ms += round(after_seconds * 1000)
        start = len(self.decisions)
        while [service for service in services if self.step(service)]:
            pass
        return [d for d in self.decisions[start:] if isinstance(d, Command) and d.id.startswith("autoscaler")]

    def logged(self, kind):
        return [decision for decision in self.decisions if isinstance(decision, kind)]
