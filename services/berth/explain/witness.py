"""A scheduler that only folds recorded rounds, and keeps the stories of the pods that it is asked about."""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from berth.config.settings import Config
from berth.explain import stories
from berth.explain.fitting import judge_choice
from berth.explain.names import uids_concerned
from berth.explain.stories import Sighting, Story
from berth.model.applications import RESERVING
from berth.model.commands import (
    Bind,
    CreatePlaceholder,
    Evict,
    FailPod,
    PodOrder,
    ScaleGroup,
    TaintNode,
)
from berth.model.events import CommandDeferred, Fact, ListEnded, Outcome, PodSeen
from berth.model.eviction import EvictionAdvice
from berth.model.pods import Pod
from berth.model.records import Decision, Record, StateRecord
from berth.model.scaling import ScaleVerdict
from berth.model.shadow import Disagreement
from berth.model.state import Tombstone
from berth.placement.lru import Lru
from berth.scheduler.decider import Scheduler
from berth.scheduler.gangs.progress import phase_of
from berth.scheduler.workloads import Workload

MAX_ENDED_STORIES = 50_000
MAX_ACTIONS = 5_000
_VERDICTS_KEPT = 10

Action = Evict | EvictionAdvice | FailPod | ScaleGroup | TaintNode


class Interest(NamedTuple):
    follows: Callable[[Pod], bool]
    judges: bool = False
    """Whether each Bind of a followed pod is judged as it passes, which is too slow for every pod."""


NOBODY = Interest(lambda pod: False)
EVERYBODY = Interest(lambda pod: True)


class Witness(Scheduler):
    def __init__(self, config: Config, interest: Interest = NOBODY) -> None:
        super().__init__(config)
        self.stories: dict[str, Story] = {}
        self.actions: deque[Action] = deque(maxlen=MAX_ACTIONS)
        self.failures: OrderedDict[str, Outcome] = OrderedDict()
        # The time of the round that is being folded.
        self.clock_ms = 0
        self.has_forgotten = False
        self._interest = interest
        self._ended: OrderedDict[str, None] = OrderedDict()
        # By application key, which gangs in several namespaces may share.
        self._verdicts: Lru[str, deque[ScaleVerdict]] = Lru(MAX_ACTIONS)
        # The record that is being applied. None while a snapshot is restored.
        self.cause: Record | None = None
        self.world.on_fact, self.world.pods.on_change = self._note_fact, self.pod_changed

    def restore(self, record: StateRecord) -> None:
        # In a long log most records of a snapshot are these, so they take the short way.
        if type(record) is Tombstone:
            self.world.pods.bury(record)
        else:
            super().restore(record)

    def take_up(self, begun: dict[str, Story]) -> None:
        """After a restore: goes on with these stories, in place of those of the pods that it found."""
        for uid, found in self.stories.items():
            if uid in begun:
                begun[uid].pod = found.pod
        self.stories = begun

    def apply(self, record: Record) -> None:
        self.cause = record
        if isinstance(record, PodOrder | CreatePlaceholder | Disagreement):
            self.hear(record)
        super().apply(record)

    def hear(self, decision: Decision) -> None:
        """Takes note of any decider's decision, before the state has moved for it."""
        if isinstance(decision, Action):
            self.actions.append(decision)
        concerned = uids_concerned(decision)
        if isinstance(decision, ScaleVerdict) and decision.application:
            self.keep_verdict(decision)
            concerned = (*concerned, *self._members_to_tell(decision))
        for story in filter(None, map(self.stories.get, concerned)):
            story.add(getattr(decision, "at_ms", self.clock_ms), decision)
            if self._interest.judges and isinstance(decision, Bind):
                story.choice = (decision, judge_choice(self.world, story.pod, decision))

    def keep_verdict(self, verdict: ScaleVerdict) -> None:
        """For the members of its gang that have yet to come."""
        kept = self._verdicts.get(verdict.application) or deque(maxlen=_VERDICTS_KEPT)
        kept.appendleft(verdict)
        self._verdicts.put(verdict.application, kept)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None:
            (self._arrived if old is None else self._changed)(new)
        elif old is not None:
            self._left(old)

    def time_of(self, record: Record | None) -> int:
        return stories.moment_of(getattr(record, "at_ms", 0), self.world.now_ms, self.clock_ms)

    def last_sight(self, pod: Pod) -> Pod:
        """A pod that is leaving the state, as the record that ends it shows it."""
        return self.cause.pod if isinstance(self.cause, PodSeen) and self.cause.pod.uid == pod.uid else pod

    def _members_to_tell(self, verdict: ScaleVerdict) -> list[str]:
        """A gang's verdicts name its placeholders, and people ask about its members."""
        workload = self._gang_of(verdict)
        if workload is None:
            return []
        return [uid for uid in workload.unplaced if uid in workload.members and uid not in verdict.uids]

    def _gang_of(self, verdict: ScaleVerdict) -> Workload | None:
        """None once the pods that it names have gone."""
        return next(filter(None, map(self.workloads.of_pod.get, verdict.uids)), None)

    def _time(self) -> int:
        return self.time_of(self.cause)

    def _note_fact(self, fact: Fact) -> None:
        if isinstance(fact, PodSeen):
            pod = fact.pod
            # The state never holds a pod that had ended before it was first seen.
            if pod.finished and pod.uid not in self.stories and self._interest.follows(pod):
                self.stories[pod.uid] = Story(pod, self._time())
                self._left(pod)
        elif isinstance(fact, CommandDeferred) or (isinstance(fact, Outcome) and not fact.applied):
            if story := self.stories.get(fact.target):
                story.add(self._time(), fact)
            if isinstance(fact, Outcome) and fact.command_type not in ("Bind", "Unschedulable"):
                self.failures[fact.command_id] = fact
                if len(self.failures) > MAX_ACTIONS:
                    self.failures.popitem(last=False)

    def _arrived(self, pod: Pod) -> None:
        if not self._interest.follows(pod):
            return
        at_ms = self.world.now_ms if self.cause is None else self._time()
        story = self.stories.setdefault(pod.uid, Story(pod, at_ms))
        story.pod = pod
        self._ended.pop(pod.uid, None)
        if self.cause is None:
            where = f"on {pod.node}" if pod.node else "there"
            story.add(at_ms, Sighting(stories.FOUND, f"was already {where} where the reading begins"))
        elif pod.node:
            story.add(at_ms, Sighting(stories.ON_NODE, f"appeared, already on {pod.node}"))
        else:
            story.add(at_ms, stories.CREATED)
            workload = self.workloads.of_pod.get(pod.uid)
            if workload is not None and phase_of(workload) == RESERVING:
                kept = self._verdicts.get(workload.name) or ()
                if verdict := next((each for each in kept if self._gang_of(each) is workload), None):
                    story.add(at_ms, verdict)

    def _changed(self, pod: Pod) -> None:
        if story := self.stories.get(pod.uid):
            for sighting in stories.changes_between(story.pod, pod):
                story.add(self._time(), sighting)
            story.pod = pod

    def _left(self, pod: Pod) -> None:
        story, cause = self.stories.get(pod.uid), self.cause
        if story is None:
            return
        ending = stories.DELETED
        if (last := self.last_sight(pod)).finished:
            self._changed(replace(last, node=last.node or pod.node))
            ending = Sighting(stories.FINISHED, f"ended with the phase {last.phase}")
        elif isinstance(cause, PodSeen):
            ending = ending._replace(message=f"was replaced by a pod of the same name, UID {cause.pod.uid}")
        elif isinstance(cause, ListEnded):
            ending = ending._replace(message="was missing from a fresh list of pods")
        story.add(self._time(), ending)
        self._ended[pod.uid] = None
        if len(self._ended) > MAX_ENDED_STORIES:
            del self.stories[self._ended.popitem(last=False)[0]]
            self.has_forgotten = True
