"""The questions that are answered by reading a log once."""

from contextlib import aclosing
from functools import partial
from itertools import pairwise
from typing import cast

from msgspec.structs import replace

from berth.bus.cursor import Cursor
from berth.bus.history import LATEST
from berth.bus.log import Log, OnProgress
from berth.bus.snapshots import list_snapshots
from berth.bus.span import Span
from berth.bus.topics import commands_topic
from berth.explain.answers import Choice, Explanation, JobRow, JobStanding
from berth.explain.jobs import JobList
from berth.explain.queues import QueueUse, queue_uses
from berth.explain.usage import Accountant, UsageReport
from berth.explain.why import explain
from berth.explain.witness import Interest, Witness
from berth.explain.wording import counted, printable, sentence
from berth.hindsight.forecast import forecast
from berth.hindsight.playback import open_playback, play_to, recorded_scheduler
from berth.hindsight.recall import recall
from berth.model.commands import Bind, Evict, PodOrder
from berth.model.errors import InputError
from berth.model.rounds import SHADOW, Round
from berth.scheduler.decider import Scheduler


class UnknownPodError(InputError):
    """The log does not show the pod by the time asked about."""

    def __init__(self, query: str, at_ms: int | None) -> None:
        when = "" if at_ms is None else " by that time"
        super().__init__(
            f"the log shows no pod {printable(query)}{when}, nor such a job; give NAMESPACE/NAME or a UID"
        )


async def ask_why(
    log: Log, query: str, start_ms: int, at_ms: int | None, progress: OnProgress | None = None
) -> Explanation:
    name = await recorded_scheduler(log)
    found, witness, now_ms, unread = await recall(log, name, query, at_ms, progress)
    if not found:
        raise UnknownPodError(query, at_ms)
    judged = found[-1].choice
    choice = judged[1] if judged and judged[0] == found[-1].bind(now_ms) else None
    answer = explain(found, witness, choice, start_ms, now_ms)
    notes = [f"The scheduler has yet to read {counted(unread, 'event')}, shown here."] if unread else []
    if name == SHADOW:
        notes.append("This is a shadow log: another scheduler placed the pods, and Berth only watched.")
    standing = job_standing(witness, answer.uid, start_ms, now_ms, progress)
    return with_standing(replace(answer, notes=[*answer.notes, *notes]), standing)


def with_standing(answer: Explanation, standing: JobStanding | None) -> Explanation:
    summary = sentence(standing.reserved) if standing and standing.reserved else answer.summary
    return replace(answer, summary=summary, job=standing)


def job_standing(
    scheduler: Scheduler, uid: str, start_ms: int, now_ms: int, progress: OnProgress | None = None
) -> JobStanding | None:
    """None unless the pod waits."""
    state = scheduler.world.pods.by_uid.get(uid)
    if state is None or state.node or uid not in scheduler.workloads.of_pod:
        return None
    jobs = JobList(scheduler, now_ms, start_ms)
    if (job := jobs.job_of(uid)) is None:
        return None
    awaited = [] if job.hopeless else [job.waiting[0].pod.uid]
    return jobs.standing(job, forecast(scheduler, awaited, progress, now_ms))


def job_rows(
    scheduler: Scheduler, start_ms: int, now_ms: int, progress: OnProgress | None = None
) -> list[JobRow]:
    jobs = JobList(scheduler, now_ms, start_ms)
    return jobs.rows(forecast(scheduler, jobs.awaited, progress, now_ms))


async def ask_jobs(
    log: Log, start_ms: int, at_ms: int | None, progress: OnProgress | None = None
) -> list[JobRow]:
    async with open_playback(log, LATEST if at_ms is None else at_ms) as playback:
        await play_to(playback, at_ms, progress)
    return job_rows(playback.witness, start_ms, playback.now_ms if at_ms is None else at_ms, progress)


async def judge_again(log: Log, bind: Bind) -> Choice | None:
    """Starts from the last snapshot before the Bind. None if the log no longer reaches that far."""
    interest = Interest(lambda pod: pod.uid == bind.uid, judges=True)
    async with open_playback(log, bind.at_ms - 1, partial(Witness, interest=interest)) as playback:
        await playback.play(bind.at_ms)
    story = playback.witness.stories.get(bind.uid) if playback.machine.started else None
    return story.choice[1] if story and story.choice else None


async def ask_queues(log: Log, at_ms: int | None, progress: OnProgress | None = None) -> list[QueueUse]:
    async with open_playback(log, LATEST if at_ms is None else at_ms) as playback:
        await play_to(playback, at_ms, progress)
    return queue_uses(playback.witness)


async def ask_usage(
    log: Log,
    span: Span,
    by: str | None,
    from_ms: int | None,
    to_ms: int | None,
    progress: OnProgress | None = None,
) -> UsageReport:
    """The period is cut to what the log covers."""
    first_ms = span.first_ms if from_ms is None else max(from_ms, span.first_ms)
    last_ms = span.last_ms if to_ms is None else min(to_ms, span.last_ms)
    if first_ms > last_ms:
        raise InputError(
            f"the log covers {(span.last_ms - span.first_ms) / 1000:g} s, and none of that period"
        )
    # A snapshot of the period's first instant would hide what happened in that instant.
    start_ms = first_ms - 1 if first_ms > span.first_ms else None
    async with open_playback(log, start_ms, partial(Accountant, by=by, from_ms=first_ms)) as playback:
        if playback.from_snapshot:
            await _recall_evictions(log, playback.machine.round, cast(Accountant, playback.witness), progress)
        await play_to(playback, last_ms, progress)
    return cast(Accountant, playback.witness).report(last_ms)


async def _recall_evictions(
    log: Log, round: Round, accountant: Accountant, progress: OnProgress | None
) -> None:
    """A snapshot keeps only the ids of those under way, so the rounds before it are read, latest first."""
    wanted = {state.ending_id for state in accountant.world.pods.by_uid.values()} - {""}
    if not wanted:
        return
    topic, manifests = commands_topic(round.service), (await list_snapshots(log, round.service)).values()
    start = (await log.bounds(topic)).start
    cuts = {start, *(max(start, it.commands_offset) for it in manifests if it.round.number <= round.number)}
    for end, begin in pairwise(sorted(cuts, reverse=True)):
        async with aclosing(Cursor(log, topic, begin)) as cursor:
            async for page in cursor.pages_before(end):
                for _, record in page:
                    if isinstance(record, PodOrder) and record.id in wanted:
                        wanted.remove(record.id)
                        if isinstance(record, Evict):
                            accountant.note_eviction(record)
                if progress:
                    progress(len(page))
        if not wanted:
            return
