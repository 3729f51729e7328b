"""What the three deciders have in common: a world, a round's outbox, and replay."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from berth.config.settings import Config
from berth.model.commands import DEVICES_FORMAT, Assignment, Bind, Order, PodOrder
from berth.model.notes import FIRST_RELEASE, Note, Timer
from berth.model.pods import Pod
from berth.model.records import Decision, Record, StateRecord
from berth.model.rounds import SCHEDULER, Round
from berth.model.state import Progress
from berth.state.world import World

C = TypeVar("C", bound=Order)
P = TypeVar("P", bound=PodOrder)

# Messages quote what producers wrote, and a decision that no record can hold would stop every round.
MAX_MESSAGE_LENGTH = 32_768
_OLD_SINK = "node(s) cannot give devices until a sink announces that it writes claims"


class Outbox:
    """One round's decisions. Each is applied as it is added, so the next one sees its effect."""

    def __init__(self, decider: "WorldDecider", now_ms: int, limit: int) -> None:
        self.now_ms = now_ms
        # The time of the last round that decided.
        self.since_ms = decider.decided_ms
        # How often a job may look for pods to move. The scheduler sets it before each pass.
        self.move_every_ms = 1
        self.decisions: list[Decision] = []
        self.limit = limit
        self.may_stop_early, self.stopped_early = decider.may_stop_early, False
        self._apply = decider.apply
        self._claims = decider.world.cluster.devices.claims
        self._id_prefix = f"{decider.service}-{decider.round + 1}-"

    @property
    def full(self) -> bool:
        return len(self.decisions) >= self.limit

    def stop_early(self) -> None:
        if not self.full:
            self.limit, self.stopped_early = len(self.decisions), True

    def add(self, decision: Decision) -> None:
        if len(message := getattr(decision, "message", "")) > MAX_MESSAGE_LENGTH:
            decision = replace(decision, message=message[:MAX_MESSAGE_LENGTH])
        self.decisions.append(decision)
        self._apply(decision)

    def command(self, kind: type[C], /, **fields: Any) -> C:
        command: Any = kind(id=f"{self._id_prefix}{len(self.decisions)}", at_ms=self.now_ms, **fields)
        self.add(command)
        return cast(C, self.decisions[-1])

    def bind(self, pod: Pod, assignment: Assignment, reason: str) -> None:
        """`about` spelled out, as this is by far the commonest decision."""
        if assignment.claims:
            assignment = self._claims.addressed(pod, assignment)
        bind = Bind(
            id=f"{self._id_prefix}{len(self.decisions)}",
            at_ms=self.now_ms,
            uid=pod.uid,
            namespace=pod.namespace,
            name=pod.name,
            node=assignment.node,
            volumes=assignment.volumes,
            reason=reason,
            devices=assignment.devices,
            claims=assignment.claims,
        )
        self.decisions.append(bind)
        self._apply(bind)

    def about(self, pod: Pod, kind: type[P], **fields: Any) -> P:
        return self.command(kind, uid=pod.uid, namespace=pod.namespace, name=pod.name, **fields)


class WorldDecider:
    """Implements `Decider`. Whatever a subclass's `apply` changes for a decision must be journalled."""

    service: str
    follows_scheduler = False

    def __init__(self, config: Config) -> None:
        self.world = World(config)
        self.world.on_went_back = self.cluster_went_back
        self.round = 0
        self.decided_ms = 0
        # Whoever sets this must record `last_limit` as the round's limit. It is lower if the round was long.
        self.may_stop_early = False
        self.last_limit = 0

    @property
    def sink_format(self) -> int:
        """A command that needs a newer format must not be issued: the sink could not apply it."""
        return self.world.producers.sink_format

    def plan(self, outbox: Outbox) -> None:
        """Adds this round's decisions. It is not called while a list is awaited."""
        raise NotImplementedError

    def forget_caches(self) -> None:
        """Called when a round was taken back, and anything concluded in it may no longer hold."""

    def timers_started(self, timers: list[Timer]) -> None:
        """Called at the end of a round, with the times at which pods that began to terminate are stuck."""

    def cluster_went_back(self) -> None:
        """Called after a restore of etcd, once the world is as the new lists say.

        Forget here whatever rests on commands that were applied. Those without an outcome may still land.
        """

    def configure(self, config: Config) -> None:
        self.world.configure(config)

    def apply(self, record: Record) -> None:
        if not isinstance(record, Round):
            self.world.apply(record)
            return
        if record.version == FIRST_RELEASE:
            # A decider that followed it must agree with one restored from its snapshots.
            self.world.forget_notes()
        if record.service == self.service:
            self.round = record.number
            self.world.round_ended(record.now_ms, bool(record.limit))
            if record.version != FIRST_RELEASE:
                self.timers_started(self.world.end_round())
            if record.limit:
                self.decided_ms, self.world.nodes_changed = record.now_ms, False

    def decide(self, now_ms: int, limit: int) -> list[Decision]:
        outbox = Outbox(self, now_ms, limit)
        if self.service == SCHEDULER:
            self.world.cluster.withhold_devices("" if self.sink_format >= DEVICES_FORMAT else _OLD_SINK)
        if limit and not self.world.waits_for_lists(now_ms):
            self.plan(outbox)
        self.last_limit = outbox.limit
        # The log keeps notes apart, and hands them out after the round's other decisions.
        return sorted(outbox.decisions, key=lambda decision: isinstance(decision, Note))

    def redecide(self, now_ms: int, limit: int, recorded: Sequence[Decision]) -> list[Decision]:
        journal = self.world.journal
        journal.begin()
        decisions = self.decide(now_ms, limit)
        if decisions == list(recorded):
            journal.keep()
            return decisions
        journal.roll_back()
        self.forget_caches()
        for decision in recorded:
            self.apply(decision)
        return decisions

    def snapshot(self) -> Iterator[StateRecord]:
        world = self.world
        yield Progress(
            round=self.round,
            now_ms=world.now_ms,
            arrivals=world.pods.arrivals,
            decided_ms=self.decided_ms,
            nodes_changed=world.nodes_changed,
        )
        yield from world.snapshot()

    def restore(self, record: StateRecord) -> None:
        if not isinstance(record, Progress):
            self.world.restore(record)
            return
        self.round, self.decided_ms = record.round, record.decided_ms
        self.world.now_ms, self.world.nodes_changed = record.now_ms, record.nodes_changed
        self.world.pods.arrivals = record.arrivals
