"""Shadow mode's decider. It issues no command, so its world is always the cluster as observed."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from berth.config.settings import Config
from berth.model.events import Fact, NodeSeen, ObjectGone, ObjectSeen, PodSeen
from berth.model.notes import Reservation
from berth.model.objects import TYPES, Item, key_of, object_key
from berth.model.pods import Pod
from berth.model.records import Record, StateRecord
from berth.model.rounds import SHADOW, Round
from berth.model.shadow import (
    LEFT_PENDING,
    RULE_BROKEN,
    Disagreement,
    FormerObject,
    Opening,
    ShadowTotals,
    SuspectPlacement,
)
from berth.model.state import PodState, PromisedDevices
from berth.placement.rules.refusals import refusal
from berth.shadow.openings import find_openings
from berth.shadow.placements import broken_rules, objections, still_broken
from berth.shadow.recent_past import RecentPast
from berth.state.decider import Outbox, WorldDecider
from berth.state.journal import Table

SURVEY_EVERY_MS = 1000
MAX_SUSPECTS = 2000


def _observing(config: Config) -> Config:
    """No pod is Berth's, so no room is held, and Berth's own thresholds close no node."""
    return replace(config, scheduler_names=(), eviction=None)


class Shadow(WorldDecider):
    service = SHADOW

    def __init__(self, config: Config) -> None:
        super().__init__(_observing(config))
        # The scheduler under judgement may put a higher priority over its own nomination.
        self.world.pods.heeds_foreign_nominations = False
        self.totals = ShadowTotals()
        self._recent_past = RecentPast(self.world)
        self._suspects: Table[SuspectPlacement] = Table(self.world.journal)
        self._openings: Table[Opening] = Table(self.world.journal)
        self._waiting: dict[str, PodState] = {}
        self._survey_wanted = True
        self.world.pods.observer = self._index

    @property
    def _settle_ms(self) -> int:
        return round(self.world.config.shadow.settle_seconds * 1000)

    @property
    def _patience_ms(self) -> int:
        return round(self.world.config.shadow.pending_seconds * 1000)

    def configure(self, config: Config) -> None:
        super().configure(_observing(config))
        self._survey_wanted = True

    def _index(self, old: PodState | None, new: PodState | None, *_: object) -> None:
        if new is not None and not new.node and not new.pod.terminating:
            self._waiting[new.pod.uid] = new
        elif old is not None:
            self._waiting.pop(old.pod.uid, None)

    def apply(self, record: Record) -> None:
        if isinstance(record, Fact):
            self._observe(record)
        elif isinstance(record, Opening):
            self._openings.put(record.uid, record if record.node else None)
        elif isinstance(record, Disagreement):
            self._reported(record)
        elif isinstance(record, Round):
            self._look_again()
            super().apply(record)

    def _observe(self, fact: Fact) -> None:
        self._survey_wanted = True
        at_ms = fact.at_ms or self.world.now_ms
        self._recent_past.forget_before(at_ms - self._settle_ms)
        old = self._subject(fact)
        self.world.apply(fact)  # type: ignore[arg-type]
        # A list tells neither when nor in what order things happened.
        if self.world.producers.awaited:
            return
        new = self._subject(fact)
        if not isinstance(old or new, Pod):
            self._recent_past.note(old, new, at_ms)
        elif isinstance(old, Pod) and old.node:
            if not isinstance(new, Pod) or _footprint(old) != _footprint(new):
                self._recent_past.note(old, new, at_ms)
        elif isinstance(new, Pod) and new.node and not (new.static or refusal(new.spec)):
            self._judge(new, at_ms)

    def _subject(self, fact: Fact) -> Item | None:
        """What the world holds of the object that a fact is about."""
        match fact:
            case PodSeen(pod=Pod(uid=uid)) | ObjectGone(kind="Pod", uid=uid):
                state = self.world.pods.by_uid.get(uid)
                return state.pod if state else None
            case NodeSeen(node=item) | ObjectSeen(object=item):
                return self.world.get(type(item), key_of(item))
            case ObjectGone() if fact.kind in TYPES:
                return self.world.get(TYPES[fact.kind], object_key(fact.namespace, fact.name))
        return None

    def _judge(self, pod: Pod, at_ms: int) -> None:
        if len(self._suspects) < MAX_SUSPECTS:
            self.totals = replace(self.totals, judged=self.totals.judged + 1)
            if rules := broken_rules(self.world, self._recent_past, pod):
                self._suspects.put(pod.uid, SuspectPlacement(pod=pod, seen_ms=at_ms, rules=rules))

    def _look_again(self) -> None:
        for suspect in self._suspects:
            rules = still_broken(self.world, suspect.pod, suspect.rules)
            self._suspects.put(suspect.pod.uid, replace(suspect, rules=rules) if rules else None)

    def _reported(self, found: Disagreement) -> None:
        totals = self.totals
        self.world.journal.remember(setattr, self, "totals", totals)
        if found.reason == RULE_BROKEN:
            self._suspects.put(found.uid, None)
            self.totals = replace(totals, rule_broken=totals.rule_broken + 1)
        else:
            opening = Opening(uid=found.uid, node=found.node, since_ms=found.since_ms, reported=True)
            self._openings.put(found.uid, opening)
            self.totals = replace(totals, left_pending=totals.left_pending + 1)

    def plan(self, outbox: Outbox) -> None:
        for suspect in self._suspects:
            if suspect.seen_ms + self._settle_ms <= outbox.now_ms:
                self._conclude(outbox, suspect)
        if outbox.now_ms // SURVEY_EVERY_MS != self.decided_ms // SURVEY_EVERY_MS:
            self._survey(outbox)
            self._survey_wanted = False

    def _conclude(self, outbox: Outbox, suspect: SuspectPlacement) -> None:
        pod, found = suspect.pod, objections(self.world, suspect.pod)
        if rules := still_broken(self.world, pod, suspect.rules):
            message = "; ".join(found.get(rule, rule) for rule in rules)
            details = {"node": pod.node, "since_ms": suspect.seen_ms, "rules": rules, "message": message}
            _disagree(outbox, RULE_BROKEN, pod, **details)

    def _survey(self, outbox: Outbox) -> None:
        standing = {opening.uid: opening.node for opening in self._openings}
        found, now_ms = find_openings(self.world, self._waiting.values(), standing), outbox.now_ms
        for uid in standing:
            if uid not in found:
                outbox.add(Opening(uid=uid, node="", since_ms=now_ms))
        for uid, node in found.items():
            opening = self._openings.get(uid)
            if opening is None or opening.node != node:
                reported = opening is not None and opening.reported
                outbox.add(Opening(uid=uid, node=node, since_ms=now_ms, reported=reported))
            elif not opening.reported and opening.since_ms + self._patience_ms <= now_ms:
                message = f"{node} has suited it for {(now_ms - opening.since_ms) // 1000} s"
                pod = self._waiting[uid].pod
                _disagree(outbox, LEFT_PENDING, pod, node=node, since_ms=opening.since_ms, message=message)

    def next_deadline(self) -> int | None:
        if self.world.producers.awaited:
            return self.world.lists_lapse_ms()
        next_survey_ms = (self.decided_ms // SURVEY_EVERY_MS + 1) * SURVEY_EVERY_MS
        times = [suspect.seen_ms + self._settle_ms for suspect in self._suspects]
        times += [
            max(o.since_ms + self._patience_ms, next_survey_ms) for o in self._openings if not o.reported
        ]
        if self._survey_wanted and (self._waiting or len(self._openings)):
            times.append(next_survey_ms)
        return min(times, default=None)

    def snapshot(self) -> Iterator[StateRecord]:
        yield from super().snapshot()
        yield self.totals
        yield from self._recent_past.changes
        yield from self._suspects
        yield from self._openings

    def restore(self, record: StateRecord) -> None:
        match record:
            case ShadowTotals():
                self.totals = record
            case FormerObject():
                self._recent_past.changes.append(record)
            case SuspectPlacement():
                self._suspects.put(record.pod.uid, record)
            case Opening():
                self.apply(record)
            case PodState(pod=pod):
                # A shadow that starts from a scheduler's snapshot leaves that scheduler's plans behind.
                record = replace(record, volumes=(), devices=(), claims=())
                super().restore(replace(record, node=pod.node, held_node="", partner_uid=""))
            case Reservation() | PromisedDevices():
                pass
            case _:
                super().restore(record)

    def gauges(self) -> dict[tuple[str, str], float]:
        return {
            ("shadow_placements_judged", ""): self.totals.judged,
            ("shadow_disagreements", RULE_BROKEN): self.totals.rule_broken,
            ("shadow_disagreements", LEFT_PENDING): self.totals.left_pending,
            ("shadow_pods_left_pending", ""): sum(opening.reported for opening in self._openings),
        }


def _footprint(pod: Pod) -> object:
    """All that other pods' rules read of a placed pod."""
    return pod.labels, pod.spec, pod.terminating


def _disagree(outbox: Outbox, reason: str, pod: Pod, **details: Any) -> None:
    details |= {"uid": pod.uid, "namespace": pod.namespace, "name": pod.name}
    outbox.add(Disagreement(at_ms=outbox.now_ms, reason=reason, scheduler=pod.spec.scheduler_name, **details))
