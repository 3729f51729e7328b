"""The evictor: one victim a node at a time, each on a sample that shows the effect of the last."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from berth.config.settings import Config
from berth.evictor.agenda import Agenda, Item
from berth.evictor.signals import observe
from berth.evictor.victims import Choice, Impasse, bound_pods, choose
from berth.model.commands import NODE_PRESSURE, Evict, Notice
from berth.model.events import (
    GONE,
    STALE,
    Event,
    Fact,
    ListEnded,
    NodeSeen,
    ObjectGone,
    Outcome,
    PodSeen,
    UsageSampled,
)
from berth.model.eviction import Alarm, EvictionAdvice, PressureHistory, RecentEviction
from berth.model.nodes import Node
from berth.model.notes import FIRST_RELEASE, Timer
from berth.model.pods import BY_KUBELET
from berth.model.records import Record, StateRecord
from berth.model.rounds import EVICTOR, Round
from berth.model.state import PodState
from berth.model.times import MAX_SKEW_MS
from berth.model.usage import Usage
from berth.state.decider import Outbox, WorldDecider
from berth.state.journal import Table

RATE_WINDOW_MS = 60_000
# A kubelet cleans up after a victim for up to 30 s, and may then take the next.
KUBELET_PAUSE_MS = 60_000
UNRELIEVED = "UnrelievedPressure"


class Evictor(WorldDecider):
    service = EVICTOR

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        journal = self.world.journal
        # These three are by node name.
        self._histories: Table[PressureHistory] = Table(journal)
        self._alarms: Table[Alarm] = Table(journal)
        self._advice: Table[EvictionAdvice] = Table(journal)
        self._recent: Table[RecentEviction] = Table(journal)
        self._fact_ms = 0
        # Caches: the agenda, with the budgets that it holds for; and when old evictions were last dropped.
        self._known: tuple[int, Agenda] | None = None
        self._pruned_ms: int | None = None
        self.world.pods.observer = self._pod_changed

    def configure(self, config: Config) -> None:
        if config.eviction != self.world.config.eviction:
            # They were raised under other thresholds. The next samples decide afresh.
            for alarm in self._alarms:
                self._alarms.put(alarm.usage.node, None)
        super().configure(config)
        self.forget_caches()

    def forget_caches(self) -> None:
        self._known = self._pruned_ms = None

    def timers_started(self, timers: list[Timer]) -> None:
        for timer in timers:
            self._pod_changed(None, self.world.pods.by_uid.get(timer.key))

    def cluster_went_back(self) -> None:
        self.forget_caches()

    def apply(self, record: Record) -> None:
        if isinstance(record, Fact) and not self.world.producers.is_stale(record):
            self._observe(record)
            return
        super().apply(record)
        if isinstance(record, Evict):
            for recent in self._recent if self._pruned_ms != record.at_ms else ():
                if recent.at_ms + RATE_WINDOW_MS <= record.at_ms:
                    self._recent.put(recent.command_id, None)
            self._pruned_ms = record.at_ms
            self._recent.put(record.id, RecentEviction(record.id, record.at_ms))
        elif isinstance(record, EvictionAdvice) and record.node in self._histories:
            self._advice.put(record.node, record)
            self._alarms.put(record.node, None)
            self._note(record.node)
        elif isinstance(record, Round):
            # They are noted for the scheduler's queue, which is not here to take them.
            self.world.cluster.freed, self.world.cluster.filled = {}, {}
            if record.version == FIRST_RELEASE:
                self.forget_caches()

    def plan(self, outbox: Outbox) -> None:
        now_ms = outbox.now_ms
        while not outbox.full:
            allowed = self._allowed_ms() <= now_ms
            kinds = (Impasse, Choice) if allowed else (Impasse,)
            items = (self._agenda().first(kind, now_ms, self._lifetime_ms) for kind in kinds)
            if (item := min(filter(None, items), default=None)) is None:
                return
            _, alarm, verdict = item
            if isinstance(verdict, Impasse):
                outbox.about(verdict.culprit, Notice, reason=UNRELIEVED, message=verdict.message)
            else:
                self._issue(outbox, alarm, verdict)

    def next_deadline(self) -> int | None:
        """When the rate limit lets the next waiting victim go, if its sample is still fresh by then."""
        if self.world.producers.awaited:
            return self.world.lists_lapse_ms()
        due_ms = max(self.world.now_ms, self._allowed_ms())
        return due_ms if self._agenda().has(Choice, due_ms, self._lifetime_ms) else None

    def snapshot(self) -> Iterator[StateRecord]:
        yield from super().snapshot()
        for table in (self._histories, self._alarms, self._advice, self._recent):
            yield from table

    def restore(self, record: StateRecord) -> None:
        self.forget_caches()
        match record:
            case PressureHistory():
                self._histories.put(record.node, record)
            case Alarm():
                self._alarms.put(record.usage.node, record)
            case EvictionAdvice():
                self._advice.put(record.node, record)
            case RecentEviction():
                self._recent.put(record.command_id, record)
            case _:
                super().restore(record)

    def gauges(self) -> dict[tuple[str, str], float]:
        pressed = Counter(signal for pressure in self.world.pressure for signal in pressure.signals)
        by_signal = {("nodes_under_pressure", signal): float(count) for signal, count in pressed.items()}
        ages = ((alarm, self.world.now_ms - alarm.usage.taken_ms) for alarm in self._alarms)
        verdicts = (self._verdict(alarm) for alarm, age in ages if -MAX_SKEW_MS <= age <= self._lifetime_ms)
        culprits = {("unrelieved_pressure", v.culprit.key): 1.0 for v in verdicts if isinstance(v, Impasse)}
        return by_signal | culprits | {("evictions_advised", ""): len(self._advice)}

    @property
    def _advising(self) -> bool:
        eviction = self.world.config.eviction
        return eviction is not None and eviction.mode == "advise"

    def _allowed_ms(self) -> int:
        """From when the rate limit allows another eviction."""
        eviction = self.world.config.eviction
        if eviction is None or self._advising or len(self._recent) < eviction.max_per_minute:
            return 0
        times: list[int] = sorted(map(attrgetter("at_ms"), self._recent))
        return times[-eviction.max_per_minute] + RATE_WINDOW_MS

    @property
    def _lifetime_ms(self) -> int:
        """Of a sample."""
        eviction = self.world.config.eviction
        return round(eviction.stale_seconds * 1000) if eviction else 0

    def _agenda(self) -> Agenda:
        if self._known is None or self._known[0] != self.world.budgets.coverage:
            self._known = self.world.budgets.coverage, Agenda(self.world, self._judge)
            for node in self._alarms.keys():  # noqa: SIM118 - a table iterates over its records
                self._note(node)
        return self._known[1]

    def _note(self, node: str) -> None:
        if self._known is not None:
            self._known[1].note(node)

    def _judge(self, node: str) -> Item | None:
        alarm, history = self._alarms.get(node), self._histories.get(node)
        if alarm is None or history is None or (verdict := self._verdict(alarm)) is None:
            return None
        due = (
            self._is_news(verdict)
            if isinstance(verdict, Impasse)
            else not self._repeats_advice(alarm, verdict)
        )
        return ((not alarm.hard, history.settled_ms or 0, node), alarm, verdict) if due else None

    def _verdict(self, alarm: Alarm) -> Choice | Impasse | None:
        eviction, history = self.world.config.eviction, self._histories.get(alarm.usage.node)
        return None if eviction is None or history is None else choose(self.world, alarm, history, eviction)

    def _is_news(self, impasse: Impasse) -> bool:
        """A pod gets one warning for each spell of pressure on its node."""
        warned = self.world.pods.by_uid[impasse.culprit.uid].noticed
        return impasse.spares_others and not (warned or self._advising or impasse.culprit.terminating)

    def _repeats_advice(self, alarm: Alarm, choice: Choice) -> bool:
        last = self._advice.get(alarm.usage.node) if self._advising else None
        return last is not None and (last.uid, last.signal) == (choice.victim.uid, alarm.signal)

    def _issue(self, outbox: Outbox, alarm: Alarm, choice: Choice) -> None:
        pod, message, ranking = choice
        if self._advising:
            outbox.add(
                EvictionAdvice(
                    at_ms=outbox.now_ms,
                    node=pod.node,
                    uid=pod.uid,
                    namespace=pod.namespace,
                    name=pod.name,
                    signal=alarm.signal,
                    message=message,
                    ranking=ranking,
                )
            )
            return
        outbox.about(
            pod,
            Evict,
            node=pod.node,
            reason=NODE_PRESSURE,
            message=message,
            expires_ms=alarm.usage.taken_ms + self._lifetime_ms,
            signal=alarm.signal,
            ranking=ranking,
        )

    def _observe(self, fact: Event) -> None:
        self._fact_ms = self.world.time_of(fact)
        if isinstance(fact, Outcome) and not fact.applied:
            self._failed(fact)
        self.world.apply(fact)
        match fact:
            case UsageSampled(usage=usage):
                # A kubelet whose clock runs ahead must not make an old sample look new.
                self._sampled(replace(usage, taken_ms=min(usage.taken_ms, fact.at_ms or usage.taken_ms)))
            case PodSeen(pod=pod) if pod.disruption == BY_KUBELET:
                self._wait_until(pod.node, self._fact_ms + KUBELET_PAUSE_MS)
            case NodeSeen(node=Node(name=name)) | ObjectGone(kind="Node", name=name):
                self._forget_if_gone(name)
            case ListEnded(kind="Node"):
                for history in self._histories:
                    self._forget_if_gone(history.node)

    def _sampled(self, usage: Usage) -> None:
        history, eviction = self._history(usage.node), self.world.config.eviction
        if history is None or eviction is None:
            return
        if max(history.taken_ms, history.settled_ms or 0) > max(self._fact_ms, usage.taken_ms) + MAX_SKEW_MS:
            # A time from the future would otherwise outrank every real sample.
            history = PressureHistory(node=history.node, node_uid=history.node_uid)
        if usage.taken_ms < history.taken_ms:
            return
        history, alarm = observe(history, usage, eviction)
        if alarm is None:
            self._advice.put(usage.node, None)
            for state in bound_pods(self.world, usage.node) if usage.node in self._alarms else ():
                if state.noticed:
                    self.world.pods.restore(replace(state, noticed=False))
        else:
            measured = {stats.uid for stats in usage.pods}
            present = [state.pod.uid for state in bound_pods(self.world, usage.node)]
            alarm = replace(alarm, unmeasured=tuple(uid for uid in present if uid not in measured))
        self._histories.put(usage.node, history)
        self._alarms.put(usage.node, alarm)
        self._note(usage.node)

    def _failed(self, outcome: Outcome) -> None:
        if outcome.command_id in self._recent:
            self._recent.put(outcome.command_id, None)
        pods = self.world.pods.by_uid
        state = pods.get(outcome.target)
        if (
            state is None
            or state.ending_id != outcome.command_id
            or not (history := self._history(state.node))
        ):
            return
        refused = [uid for uid in history.refused if uid in pods and uid != outcome.target]
        if outcome.reason not in (STALE, GONE):
            refused.append(outcome.target)
        self._histories.put(state.node, replace(history, refused=tuple(refused)))
        self._note(state.node)

    def _pod_changed(self, old: PodState | None, new: PodState | None, *_: object) -> None:
        for state in (old, new):
            if state is not None and state.node in self._alarms:
                self._note(state.node)
        if new is None and old is not None and (old.ending_id or old.pod.disruption == BY_KUBELET):
            self._wait_until(old.node, self._fact_ms)

    def _wait_until(self, node: str, settled_ms: int) -> None:
        if history := self._history(node):
            self._histories.put(node, replace(history, settled_ms=max(settled_ms, history.settled_ms or 0)))
            self._note(node)

    def _history(self, name: str) -> PressureHistory | None:
        """None for a node that does not exist."""
        node = self.world.get(Node, name)
        if node is None:
            return None
        return self._histories.get(name) or PressureHistory(node=name, node_uid=node.uid)

    def _forget_if_gone(self, name: str) -> None:
        history, node = self._histories.get(name), self.world.get(Node, name)
        if history is not None and (node is None or node.uid != history.node_uid):
            for table in (self._histories, self._alarms, self._advice):
                table.put(name, None)
            self._note(name)
