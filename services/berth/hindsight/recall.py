"""Finds the pod that a query means and its whole story, from only those stretches of the log that tell it."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from berth.bus import snapshots
from berth.bus.history import LATEST, find_start
from berth.bus.log import Log, OnProgress
from berth.bus.records import Snapshot
from berth.bus.rounds import Recorded, RoundCursor
from berth.bus.topics import commands_topic
from berth.explain.names import belongs_to, matches, uids_concerned
from berth.explain.pod_index import Arrival
from berth.explain.stories import Story
from berth.explain.why import choose
from berth.explain.witness import Interest, Witness
from berth.explain.wording import some_of
from berth.hindsight.playback import Playback, follower_names, is_heard_by, play_to, playback_from
from berth.hindsight.stretches import Stretch, stretches_of
from berth.model.errors import InputError
from berth.model.pods import Pod
from berth.model.scaling import ScaleVerdict


class Recalled(NamedTuple):
    found: list[Story]
    """The pods that the query may mean, oldest first. Only the last has its happenings."""
    witness: Witness
    now_ms: int
    unread: int
    """How many of the events in it no round has read."""


class _DamagedSnapshotError(Exception):
    def __init__(self, manifest: Snapshot) -> None:
        self.manifest = manifest


async def recall(log: Log, name: str, query: str, at_ms: int | None, progress: OnProgress | None) -> Recalled:
    stretches = await stretches_of(log, name, LATEST if at_ms is None else at_ms)
    others = {other: await stretches_of(log, other, LATEST) for other in await follower_names(log, name)}
    while True:
        try:
            return await _Search(log, name, stretches, others, at_ms, progress).run(query)
        except _DamagedSnapshotError as error:
            place = [stretch.start for stretch in stretches].index(error.manifest)
            stretches[place - 1 : place + 1] = [
                Stretch(stretches[place - 1].start, stretches[place].end, None)
            ]


class _Search:
    def __init__(
        self,
        log: Log,
        name: str,
        stretches: list[Stretch],
        others: Mapping[str, list[Stretch]],
        at_ms: int | None,
        progress: OnProgress | None,
    ) -> None:
        self._log = log
        self._name = name
        self._stretches = stretches
        self._others = others
        self._at_ms = at_ms
        self._progress = progress
        self._unread = 0
        # By UID, in order of arrival: the pods that the query may mean, and the stretch in which each came.
        self._known: dict[str, Arrival] = {}
        self._came_in: dict[str, int] = {}
        # By stretch, what was read there.
        self._read: dict[int, dict[str, Story]] = {}

    async def run(self, query: str) -> Recalled:
        interest = Interest(
            lambda pod: pod.uid in self._known or matches(pod, query) or belongs_to(pod, query), judges=True
        )
        for place, stretch in enumerate(self._stretches):
            if stretch.pods is None:
                playback = await self._play(place, interest, self._known)
                fresh = (story for uid, story in self._read[place].items() if uid not in self._known)
                arrivals = [Arrival.of(story.pod, story.first_ms) for story in fresh]
            else:
                arrivals = stretch.pods.arrivals_for(query)
            for arrival in arrivals:
                self._known.setdefault(arrival.uid, arrival)
                self._came_in.setdefault(arrival.uid, place)
        witness, now_ms = playback.witness, playback.now_ms if self._at_ms is None else self._at_ms
        known = [pod for pod in self._known.values() if pod.first_ms <= now_ms]
        named = [pod for pod in known if pod.is_named(query)] or _member_to_explain(known, witness, query)
        found = [Story(pod.outline(), pod.first_ms) for pod in named]
        if found := choose(found, query, now_ms) or found:
            await self._tell(found[-1], witness)
        return Recalled(found, witness, now_ms, self._unread)

    async def _tell(self, story: Story, witness: Witness) -> None:
        uid = story.pod.uid
        pod, first = self._known[uid], self._came_in[uid]
        last = len(self._stretches) - 1
        places = range(first, last + 1)
        telling = {first} | {place for place in places if self._may_mention(self._stretches[place], uid)}
        # A gang's verdicts reach a member only while it is there.
        at_last = self._read[last].get(uid)
        stays = uid in witness.world.pods.by_uid or (at_last and at_last.happenings)
        until = last if stays else max(telling - {last}, default=last)
        heard, verdicts = await self._heard_of(pod, first, until)
        telling |= heard
        for place in places:
            index, primed = self._stretches[place].pods, verdicts if place == first else []
            if primed or (index is not None and place in telling):
                known = {uid: pod} if place > first else {}
                await self._play(place, Interest(partial(_is, uid), judges=True), known, primed)
            if part := self._read.get(place, {}).get(uid):
                story.extend(part, with_pod=part.pod != pod.outline())
            elif index is not None:
                for wait in index.waits_of(pod):
                    story.add(wait.at_ms, wait)

    @staticmethod
    def _may_mention(stretch: Stretch, key: str) -> bool:
        return stretch.pods is None or stretch.pods.mentions(key)

    async def _heard_of(self, pod: Arrival, first: int, until: int) -> tuple[set[int], list[ScaleVerdict]]:
        """The stretches in which other deciders speak of it, and its gang's last verdicts before it came."""
        places: set[int] = set()
        verdicts: list[ScaleVerdict] = []
        if len(self._stretches) == 1:
            return places, verdicts
        for name, stretches in self._others.items():
            of_gang = [each for each in stretches if self._may_mention(each, pod.application)]
            before = [each for each in of_gang if each.end and self._place_of(each.end) < first]
            during = [each for each in of_gang[len(before) :] if self._place_of(each.start) <= until]
            # One with no index may turn out to say nothing of the gang.
            last_sure = max((at for at, each in enumerate(before) if each.pods is not None), default=0)
            wanted = {id(each) for each in (*before[last_sure:], *during)}
            start, end = await self._log.bounds(commands_topic(name))
            for stretch in stretches:
                has_come = stretch.end is None or self._place_of(stretch.end) >= first
                if id(stretch) not in wanted and not (has_come and self._may_mention(stretch, pod.uid)):
                    continue
                offset = stretch.start.commands_offset if stretch.start else start
                async with aclosing(RoundCursor(self._log, name, offset, None)) as rounds:
                    while it := await rounds.next_before(stretch.end.commands_offset if stretch.end else end):
                        if self._progress:
                            self._progress(1 + len(it.decisions))
                        for decision in it.decisions:
                            if pod.uid in uids_concerned(decision):
                                places.add(self._place_of(it))
                            if isinstance(decision, ScaleVerdict) and decision.application == pod.application:
                                if (place := self._place_of(it)) < first:
                                    verdicts.append(decision)
                                elif place <= until:
                                    places.add(place)
        return places, verdicts

    def _place_of(self, other: Snapshot | Recorded | None) -> int:
        """The stretch in which another decider's round is heard."""
        if other is None:
            return 0
        return bisect_left(
            self._stretches, True, key=lambda each: each.end is None or is_heard_by(each.end, other.round)
        )

    async def _play(
        self,
        place: int,
        interest: Interest,
        known: Mapping[str, Arrival],
        verdicts: Sequence[ScaleVerdict] = (),
    ) -> Playback:
        log, (start, end, _) = self._log, self._stretches[place]
        if start is None:
            checkpoint = await find_start(log, self._name, None)
            if checkpoint and end and checkpoint.manifest.round.number > end.round.number:
                raise _DamagedSnapshotError(end)
        elif (checkpoint := await snapshots.load(log, self._name, start)) is None:
            raise _DamagedSnapshotError(start)
        others = {name: [it.start for it in each if it.start] for name, each in self._others.items()}
        build = partial(Witness, interest=interest)
        async with playback_from(log, self._name, checkpoint, build, others) as playback:
            if start is not None:
                await playback.pass_over_heard()
                playback.witness.take_up({uid: Story(it.outline(), it.first_ms) for uid, it in known.items()})
                for verdict in verdicts:
                    playback.witness.keep_verdict(verdict)
            if end is not None:
                until_ms = LATEST if self._at_ms is None else self._at_ms
                # The first stretch of a trimmed log may have no round, before which these would be heard.
                await playback.hear_earlier(until_ms)
                await playback.play(until_ms, self._progress, last_round=end.round.number)
            else:
                await play_to(playback, self._at_ms, self._progress)
                self._unread = await playback.read_ahead() if self._at_ms is None else 0
        self._read[place] = playback.witness.stories
        return playback


def _is(uid: str, pod: Pod) -> bool:
    return pod.uid == uid


def _member_to_explain(known: list[Arrival], witness: Witness, query: str) -> list[Arrival]:
    """Of the job that the query names, the first pod that waits, or else the latest."""
    members = [pod for pod in known if not pod.is_placeholder]
    if len(namespaces := sorted({pod.namespace for pod in members})) > 1:
        raise InputError(f"{query} is a job in {some_of(namespaces)}; name the namespace too")
    states = witness.world.pods.by_uid
    live = [pod for pod in members if pod.uid in states]
    return [pod for pod in live if not states[pod.uid].node][:1] or (live or members)[-1:]
