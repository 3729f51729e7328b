"""The routes behind the pages of jobs, queues, waiting pods and the timeline."""

import msgspec
from aiohttp import web
from msgspec.structs import replace

from berth.console import parameters
from berth.console.lookout import Lookout
from berth.console.paging import listed, paged
from berth.explain.answers import JobRow
from berth.explain.gangs import gang_status
from berth.explain.historian import Historian
from berth.explain.jobs import JobList
from berth.explain.names import belongs_to
from berth.explain.pod_rows import PodRow, member_rows, waiting_rows
from berth.explain.queue_history import borrowers_from, is_under, losses_of, series_of
from berth.explain.queues import queue_uses
from berth.explain.stories import Story
from berth.explain.timeline import Timeline
from berth.explain.wording import some_of
from berth.model.errors import InputError

_HOURS_MS, _DAY_MS, _MINUTE_MS = 6 * 3_600_000, 24 * 3_600_000, 60_000
_PODS_NAMED = 3


async def jobs(lookout: Lookout, request: web.Request) -> object:
    async with lookout.foreseen(parameters.at_ms(lookout, request)) as ((witness, at_ms), forecast):
        rows = lookout.recent.get(
            "jobs", witness, lambda: JobList(witness, at_ms, lookout.start_ms).rows(forecast)
        )
    if queue := request.query.get("queue"):
        rows = [row for row in rows if is_under(row.queue, queue)]
    page = listed(rows, JobRow, request.query, _job_text)
    return replace(page, rows=[_in_brief(row) for row in page.rows])


async def waiting(lookout: Lookout, request: web.Request) -> object:
    async with lookout.view(parameters.at_ms(lookout, request)) as (witness, at_ms):
        rows = lookout.recent.get("waiting", witness, lambda: waiting_rows(witness, at_ms, lookout.start_ms))
    return listed(rows, PodRow, request.query, _pod_text)


async def job(lookout: Lookout, request: web.Request) -> object:
    """A gang, a lone pod, or all the pods of an application or owner."""
    name, start_ms, asked_ms = parameters.name(request), lookout.start_ms, parameters.at_ms(lookout, request)
    past = await lookout.past()
    if not (members := _members(past, name, lookout.end_ms if asked_ms is None else asked_ms)):
        return None
    uids = {story.pod.uid for story in members}
    async with lookout.foreseen(asked_ms) as ((witness, at_ms), forecast):
        in_line = JobList(witness, at_ms, start_ms)
        every = (*in_line.waiting, *in_line.others)
        first = next((each for each in every if any(state.pod.uid in uids for state in each.states)), None)
        standing = first and in_line.standing(first, forecast)
        rows = member_rows(witness, members, at_ms, start_ms)
        waits = first.waiting[0].pod.uid if first and first.waiting else ""
        return {
            "job": name,
            "standing": standing and replace(standing, job=replace(standing.job, pods=[])),
            "firstWaiting": next((row for row in rows if row.uid == waits), None),
            "gang": first and gang_status(witness, first.workload, at_ms),
            "losses": losses_of(past, lambda stay: stay.pod.uid in uids, at_ms, start_ms),
            "members": listed(rows, PodRow, request.query, _pod_text),
        }


async def queue(lookout: Lookout, request: web.Request) -> object:
    name, start_ms, past = parameters.name(request).lower(), lookout.start_ms, await lookout.past()
    span_ms = parameters.duration_ms(request, "span") or _DAY_MS
    async with lookout.view(parameters.at_ms(lookout, request)) as (witness, at_ms):
        uses = queue_uses(witness)
    if (use := next((each for each in uses if each.queue == name), None)) is None:
        return None
    from_ms = _from_ms(past, start_ms, at_ms, span_ms)
    return {
        "use": use,
        "children": [each for each in uses if each.queue.rpartition(".")[0] == name],
        "from": (from_ms - start_ms) / 1000,
        "at": (at_ms - start_ms) / 1000,
        "series": series_of(past, name, from_ms, at_ms, start_ms),
        "borrowers": borrowers_from(use, uses),
        "losses": losses_of(past, lambda stay: is_under(stay.queue, name), at_ms, start_ms),
    }


async def timeline(lookout: Lookout, request: web.Request) -> object:
    span_ms, start_ms = parameters.duration_ms(request, "span"), lookout.start_ms
    past = await lookout.past()
    async with lookout.foreseen(parameters.at_ms(lookout, request)) as ((witness, at_ms), forecast):
        from_ms = _from_ms(past, start_ms, at_ms, span_ms or _HOURS_MS)
        line = lookout.recent.get(
            "timeline", witness, lambda: Timeline(past, witness, forecast, from_ms, at_ms), span_ms
        )
    known_ms = max(line.last_ms - at_ms, (at_ms - from_ms) // 4, _MINUTE_MS)
    until_ms = at_ms + (span_ms or min(_DAY_MS, known_ms * 11 // 10))
    page = paged(line.nodes(request.query.get("q", "").strip().lower()), request.query)
    return {
        "from": (from_ms - start_ms) / 1000,
        "at": (at_ms - start_ms) / 1000,
        "to": (until_ms - start_ms) / 1000,
        "lanes": replace(page, rows=[line.lane(node, start_ms, until_ms) for node in page.rows]),
    }


def _from_ms(past: Historian, start_ms: int, at_ms: int, span_ms: int) -> int:
    """The past is shown only as far back as the console remembers all of it."""
    return min(at_ms, max(at_ms - span_ms, past.since_ms or 0, start_ms))


def _members(past: Historian, name: str, at_ms: int) -> list[Story]:
    known = [story for story in past.stories.values() if story.first_ms <= at_ms]
    found = [story for story in known if story.pod.key == name or belongs_to(story.pod, name)]
    if len(namespaces := sorted({story.pod.namespace for story in found})) > 1:
        raise InputError(f"{name} is a job in {some_of(namespaces)}; name the namespace too")
    return found


def _in_brief(row: JobRow) -> dict[str, object]:
    """A job may have thousands of pods, and a reservation as many nodes."""
    brief = replace(row, pods=row.pods[:_PODS_NAMED], reservation=None)
    return {**msgspec.to_builtins(brief), "size": len(row.pods)}


def _job_text(row: JobRow) -> str:
    return " ".join((row.job, row.state, row.reason, row.queue, *row.pods))


def _pod_text(row: PodRow) -> str:
    return f"{row.pod} {row.uid} {row.job} {row.role} {row.queue} {row.node} {row.state} {row.message}"
