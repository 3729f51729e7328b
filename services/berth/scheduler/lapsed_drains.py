"""Takes off the drain taints that an autoscaler left behind, when it stopped or was switched off."""

from collections.abc import Iterator

from berth.config.settings import ScaleDown
from berth.model.commands import DRAIN_TAINT, LAST_COMMAND, TaintNode
from berth.model.nodes import Node, Taint
from berth.model.notes import Timer
from berth.state.decider import Outbox
from berth.state.world import World

# On top of the longest that a running autoscaler lets a drain and a removal take.
_MARGIN_SECONDS = 300
_RETRY_MS = 180_000
_PAUSE = "lapsed drains"


class LapsedDrains:
    def __init__(self, world: World) -> None:
        config = world.config
        seconds = (config.scale_down or ScaleDown()).drain_seconds + config.autoscaler.max_provision_seconds
        self._world = world
        self._lease_ms = round(1000 * (seconds + _MARGIN_SECONDS))
        self._layout = -1
        self._tainted: list[tuple[int, Node]] = []

    def untaint(self, outbox: Outbox) -> None:
        due_ms = self.next_deadline()
        if due_ms is None and _PAUSE in self._world.timers:
            outbox.add(Timer(_PAUSE))
        elif due_ms is not None and due_ms <= outbox.now_ms:
            message = "the autoscaler has neither finished nor undone its drain"
            for lapse_ms, node in self._tainted:
                if lapse_ms <= outbox.now_ms and not outbox.full:
                    outbox.command(TaintNode, node=node.name, uid=node.uid, tainted=False, message=message)
            outbox.add(Timer(_PAUSE, outbox.now_ms + _RETRY_MS))

    def next_deadline(self) -> int | None:
        nodes = self._world.cluster.nodes
        if self._layout != nodes.layout:
            self._layout, self._tainted = nodes.layout, list(self._lapses())
        if not self._tainted:
            return None
        pause = self._world.timers.get(_PAUSE)
        return max(min(lapse_ms for lapse_ms, _ in self._tainted), (pause.due_ms or 0) if pause else 0)

    def _lapses(self) -> Iterator[tuple[int, Node]]:
        """Another autoscaler uses the same key. Berth's taint has the second of the node's last command."""
        nodes = self._world.cluster.nodes
        tainted = nodes.taints.with_key(DRAIN_TAINT)
        for node in filter(None, map(nodes.node, nodes.names(tainted))):
            stamp = node.annotations.get(LAST_COMMAND, "").partition(" ")[0]
            if (
                stamp.isdecimal()
                and len(stamp) < 16
                and Taint(DRAIN_TAINT, str(int(stamp) // 1000)) in node.taints
            ):
                yield int(stamp) + self._lease_ms, node
