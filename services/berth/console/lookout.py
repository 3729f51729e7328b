"""Keeps one playback at the log's end, and another at whatever earlier time was last asked for."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import NamedTuple, cast

from berth.bus.history import LATEST
from berth.bus.log import GapError, Log
from berth.bus.snapshots import newest_first
from berth.bus.span import Span, span_of
from berth.console.pulse import LIVE, Pulse
from berth.console.recent import Recent
from berth.explain import stories
from berth.explain.answers import Choice, Explanation
from berth.explain.historian import Historian
from berth.explain.jobs import Forecast, JobList
from berth.explain.why import PENDING, choose, explain
from berth.explain.witness import Witness
from berth.hindsight.forecast import forecaster
from berth.hindsight.inquiry import UnknownPodError, ask_why, judge_again, with_standing
from berth.hindsight.playback import Playback, open_playback, play_to, scheduler_name
from berth.hosting.clock import now_ms
from berth.hosting.context import Context
from berth.hosting.racing import first_of
from berth.model.commands import Bind
from berth.model.errors import UnavailableError
from berth.placement.lru import Lru

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 3
# How far back it reads, once it shows the present. Older questions are answered by reading the log again.
_REMEMBERED_MS = 24 * 3_600_000
# It goes further while that is cheap, since a simulation puts months into a short log.
_REMEMBERED_EVENTS = 250_000
_CHOICES_KEPT = 256


class View(NamedTuple):
    """The state at one time. The present moves on at the next await."""

    witness: Witness
    at_ms: int


class Lookout:
    def __init__(self, log: Log) -> None:
        self.start_ms = 0
        self.trouble = "the scheduler has recorded nothing yet"
        # While it reads back, the share of that which is done.
        self.read_back: float | None = None
        self._has_read_back = asyncio.Event()
        self.pulse = Pulse(log)
        self.recent = Recent()
        self._forecast_turn = asyncio.Lock()
        self._log = log
        self._live: Playback | None = None
        self._past: Playback | None = None
        self._past_exit = AsyncExitStack()
        self._past_turn = asyncio.Lock()
        # Reading the log again takes as much memory as the state, so only one reading runs at a time.
        self._reading_turn = asyncio.Lock()
        self._choices: Lru[str, Choice] = Lru(_CHOICES_KEPT)

    @property
    def live(self) -> Playback:
        if self._live is None or not self._live.machine.started:
            raise UnavailableError(self.trouble)
        return self._live

    async def past(self) -> Historian:
        """Waits until the console has read back."""
        if self.live.from_snapshot:
            await self._has_read_back.wait()
        return cast(Historian, self.live.witness)

    @property
    def end_ms(self) -> int:
        """While a scheduler is at work, its last round holds until now."""
        holds = not self.trouble and self.pulse.reading()[0] == LIVE
        return max(self.live.now_ms, now_ms() if holds else 0)

    async def follow(self, context: Context) -> None:
        """Runs until cancelled. Through an outage the last state stays on show, marked as such."""
        try:
            while True:
                try:
                    await self._follow(context)
                except (UnavailableError, GapError) as error:
                    self.trouble = str(error)
                    context.not_ready(self.trouble)
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            await self._past_exit.aclose()

    async def _follow(self, context: Context) -> None:
        while await scheduler_name(self._log) is None:
            context.ready()
            await asyncio.sleep(_POLL_SECONDS)
        self.trouble = "still reading the log"
        span = await span_of(self._log)
        self.start_ms = self.start_ms or span.first_ms
        async with AsyncExitStack() as stack:
            async with self._opened(LATEST) as present:
                self._live = present
                if not present.from_snapshot:
                    await self._keep_up(context, present)
                self._has_read_back.clear()
                self.read_back = 0
                try:
                    await self._catch_up(context, present)
                    since_ms = await self._remembered_from(span)
                    await first_of(self._keep_up(context, present), self._read_back(stack, since_ms))
                finally:
                    self.read_back = None
                    self._has_read_back.set()
            del present
            await self._keep_up(context, self.live)

    async def _remembered_from(self, span: Span) -> int:
        last = self.live.machine.round
        async with aclosing(newest_first(self._log, last.service)) as manifests:
            async for manifest in manifests:
                if manifest.round.events_offset <= last.events_offset - _REMEMBERED_EVENTS:
                    return max(span.first_ms, min(manifest.round.now_ms + 1, span.last_ms - _REMEMBERED_MS))
        return span.first_ms

    @asynccontextmanager
    async def _opened(self, since_ms: int) -> AsyncIterator[Playback]:
        async with open_playback(self._log, since_ms, Historian, followers=True) as playback:
            await playback.pass_over_heard()
            yield playback

    async def _catch_up(self, context: Context, playback: Playback) -> None:
        await playback.look_for_more()
        await playback.play()
        await self.pulse.take(playback.machine.round)
        self.trouble = ""
        context.ready()

    async def _keep_up(self, context: Context, playback: Playback) -> None:
        while True:
            await self._catch_up(context, playback)
            await asyncio.sleep(_POLL_SECONDS)

    async def _read_back(self, stack: AsyncExitStack, since_ms: int) -> None:
        """A second playback gathers the histories, and takes the first one's place when it draws level."""
        # Those who wait for the console to start are answered first.
        await asyncio.sleep(_POLL_SECONDS)
        whole = await stack.enter_async_context(self._opened(since_ms - 1))
        first = whole.machine.round.events_offset

        def note(_: int) -> None:
            done, total = (it.machine.round.events_offset - first for it in (whole, self.live))
            self.read_back = min(1, done / max(1, total))

        while not whole.machine.started or whole.machine.round.number < self.live.machine.round.number:
            await whole.look_for_more()
            await whole.play(progress=note)
        self._live = whole

    @asynccontextmanager
    async def view(self, at_ms: int | None) -> AsyncIterator[View]:
        if at_ms is None or at_ms >= self.live.now_ms:
            yield View(self.live.witness, self.end_ms if at_ms is None else min(at_ms, self.end_ms))
            return
        async with self._past_turn:
            past, self._past = self._past, None
            if past is None or not await self._is_nearest(past, at_ms):
                await self._past_exit.aclose()
                past = await self._past_exit.enter_async_context(open_playback(self._log, at_ms))
            await past.look_for_more()
            await play_to(past, at_ms)
            self._past = past
            yield View(past.witness, at_ms)

    @asynccontextmanager
    async def foreseen(self, at_ms: int | None) -> AsyncIterator[tuple[View, Forecast]]:
        """A forecast can take seconds, so it runs on a thread, from a copy of the state."""
        async with self.view(at_ms) as view:
            async with self._forecast_turn:
                ahead = await self.recent.of_round(view.witness, partial(_foresee, view.witness))
            yield view._replace(at_ms=max(view.at_ms, view.witness.world.now_ms)), ahead

    async def why(self, query: str, at_ms: int | None, *, quick: bool) -> Explanation:
        """A quick answer leaves out whatever needs the log read again."""
        live = self.live
        until_ms = live.now_ms if at_ms is None else at_ms
        found = choose(live.witness.stories.values(), query, until_ms)
        if not found and (quick or not (live.from_snapshot or live.witness.has_forgotten)):
            raise UnknownPodError(query, at_ms)
        if not found or (not quick and (self.read_back is not None or _began_unseen(found[-1]))):
            async with self._reading_turn:
                return await ask_why(self._log, query, self.start_ms, at_ms)
        bind = found[-1].bind(until_ms)
        choice = None if bind is None else self._choices.get(bind.id) if quick else await self._judge(bind)
        async with self.view(at_ms) as view:
            answer = explain(found, view.witness, choice, self.start_ms, view.at_ms)
        if quick or answer.status != PENDING:
            return answer
        async with self.foreseen(at_ms) as (view, ahead):
            jobs = JobList(view.witness, view.at_ms, self.start_ms)
            job = jobs.job_of(answer.uid)
            return with_standing(answer, jobs.standing(job, ahead) if job else None)

    async def _judge(self, bind: Bind) -> Choice | None:
        async with self._reading_turn:
            choice = self._choices.get(bind.id) or await judge_again(self._log, bind)
        if choice is not None:
            self._choices.put(bind.id, choice)
        return choice

    async def _is_nearest(self, past: Playback, at_ms: int) -> bool:
        """Whether playing on from there beats loading a snapshot."""
        reached_ms = past.machine.round.now_ms
        if reached_ms > at_ms:
            return False
        async with aclosing(newest_first(self._log, past.machine.round.service)) as manifests:
            async for manifest in manifests:
                if manifest.round.now_ms <= at_ms:
                    return manifest.round.now_ms <= reached_ms
        return True


def _began_unseen(story: stories.Story) -> bool:
    return getattr(story.happenings[0].what, "type", "") == stories.FOUND


async def _foresee(witness: Witness) -> Forecast:
    workloads, pods = witness.workloads.by_key.values(), witness.world.pods.by_uid
    unplaced = (uid for workload in workloads for uid in workload.unplaced if uid in workload.members)
    return await asyncio.to_thread(forecaster(witness, [uid for uid in unplaced if not pods[uid].leaving]))
