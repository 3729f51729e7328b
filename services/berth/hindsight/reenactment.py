"""The simulated cluster, made to end each recorded pod after the time that it ran."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial

from msgspec.structs import replace

from berth.config.settings import Config
from berth.explain.workload import Life, Workload
from berth.model.events import Event, NodeSeen, ObjectGone, PodSeen, UsageSampled, gone_event, seen_event
from berth.model.nodes import Node
from berth.model.pods import Pod
from berth.model.usage import Usage
from berth.policy.ownership import is_ours
from berth.simulation.cluster import SimulatedCluster


def selects(pattern: str, node: Node) -> bool:
    """A pattern is a name with wildcards, or LABEL=VALUE."""
    label, is_label, value = pattern.partition("=")
    return node.labels.get(label) == value if is_label else fnmatchcase(node.name, pattern)


def events_of(workload: Workload, until_ms: int) -> Iterator[Event]:
    for at_ms, item, gone in workload.arrivals:
        if at_ms > until_ms:
            return
        if isinstance(item, Usage):
            yield UsageSampled(at_ms=at_ms, usage=item)
        else:
            yield (gone_event if gone else seen_event)(item, at_ms)


class Reenactment(SimulatedCluster):
    def __init__(self, config: Config, lives: dict[str, Life], removed: set[str]) -> None:
        super().__init__(config)
        self._config = config
        self._lives = lives
        self._removed = removed
        self._nodes: dict[str, str] = {}
        self._started: set[str] = set()
        # For a replacement that was not needed, the pod that carries on in its stead.
        self._stand_ins: dict[str, str] = {}

    def observe(self, event: Event) -> None:
        self.store.now_ms = max(self.store.now_ms, event.at_ms)
        if isinstance(event, PodSeen):
            if (pod := self._admit(event.pod)) is not None:
                super().observe(replace(event, pod=pod))
        elif isinstance(event, NodeSeen):
            node = event.node
            if not self._is_removed(node.name, node.uid):
                self._nodes[node.name] = node.uid
                super().observe(event)
        else:
            if isinstance(event, ObjectGone) and event.kind == "Node":
                self._nodes.pop(event.name, None)
            super().observe(event)

    def advance(self, now_ms: int) -> list[Event]:
        """Ends that are due at once belong to the same batch."""
        events: list[Event] = []
        while batch := super().advance(now_ms):
            events += batch
            for event in batch:
                if isinstance(event, PodSeen) and event.pod.uid in self._lives:
                    self._follow(event.pod, self._lives[event.pod.uid])
        return events

    def _is_removed(self, name: str, uid: str | None = None) -> bool:
        """Whether the user, or this world's autoscaler, has taken the node away."""
        known = name in self._nodes and uid in (None, self._nodes[name])
        return name in self._removed or (known and self.store.find(Node, name) is None)

    def _admit(self, pod: Pod) -> Pod | None:
        life, known = self._lives[pod.uid], self.store.pods.get(pod.uid)
        if pod is not life.first:
            if known is None or known.finished or (pod.node and (known.node or self._is_removed(pod.node))):
                return None
            return replace(pod, name=known.name)
        if self._is_removed(pod.node):
            if pod.daemon or pod.static or pod.terminating or not is_ours(pod, self._config):
                return None
            pod = replace(pod, node="", phase="Pending", started_ms=0)
        if self._is_needless(pod, life):
            return None
        if life.started_ms is None:
            self._plan_end(pod.uid, life, self.store.now_ms)
        # A pod that runs longer here must not be displaced by the next of its name.
        if self.store.find(Pod, pod.key) and not any(use.ephemeral for use in pod.spec.claims):
            return replace(pod, name=f"{pod.name}.{pod.uid}")
        return pod

    def _is_needless(self, pod: Pod, life: Life) -> bool:
        victim = self.store.pods.get(self._stand_ins.get(life.replaces, life.replaces))
        if victim is None or victim.terminating:
            return False
        self._stand_ins[pod.uid] = victim.uid
        self._plan_end(victim.uid, life, self.store.now_ms)
        return True

    def _follow(self, pod: Pod, life: Life) -> None:
        if pod.node and life.started_ms is not None and pod.uid not in self._started:
            self._started.add(pod.uid)
            self._plan_end(pod.uid, life, life.started_ms)
        if pod.terminating and life.linger_ms is not None and life.linger_ms < 1000 * pod.spec.grace_seconds:
            self.store.after(life.linger_ms, partial(self.store.remove_pod, pod.uid))

    def _plan_end(self, uid: str, life: Life, now_as_recorded_ms: int) -> None:
        if life.terminating_ms is not None:
            self.store.after(max(0, life.terminating_ms - now_as_recorded_ms), partial(self._terminate, uid))
        if life.gone_ms is not None:
            self.store.after(max(0, life.gone_ms - now_as_recorded_ms), partial(self._end, uid, life.phase))

    def _terminate(self, uid: str) -> None:
        if (pod := self.store.pods.get(uid)) and not pod.terminating:
            self.store.put(replace(pod, terminating=True))

    def _end(self, uid: str, phase: str) -> None:
        if phase and (pod := self.store.pods.get(uid)):
            self.store.put(replace(pod, phase=phase))
        else:
            self.store.remove_pod(uid)
