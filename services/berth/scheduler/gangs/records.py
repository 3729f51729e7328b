"""How records move applications and their placeholder requests."""

from msgspec.structs import replace

from berth.model.applications import Application
from berth.model.base import Map
from berth.model.commands import CreatePlaceholder, DeletePlaceholder
from berth.model.events import Outcome
from berth.model.records import Record
from berth.model.state import PlaceholderRequest
from berth.policy.applications import task_group_name
from berth.scheduler.roster import Roster

# A placeholder that was created but is never seen was deleted while the source was away.
SIGHTING_MS = 60_000
FIRST_RETRY_MS = 1_000
MAX_DOUBLINGS = 6


def apply(roster: Roster, record: Record) -> None:
    if isinstance(record, Outcome):
        _settled(roster, record)
    elif isinstance(record, Application):
        _drop_lapsed_requests(roster, record)
        roster.put_record(record.key, record)
    elif isinstance(record, CreatePlaceholder):
        key = record.pod_key
        request = PlaceholderRequest(
            key=key,
            application=record.application,
            task_group=record.task_group,
            command_id=record.id,
            asked_ms=record.at_ms,
        )
        roster.put_request(key, request)
    elif isinstance(record, DeletePlaceholder) and record.member_uid:
        app, state = roster.app_of.get(record.uid), roster.world.pods.by_uid.get(record.uid)
        if app is not None and app.gang is not None and state is not None:
            group, taken = task_group_name(state.pod), app.gang.taken
            roster.put_record(app.key, app.with_gang(taken=Map({**taken, group: taken.get(group, 0) + 1})))


def forget_gangs(roster: Roster) -> None:
    """Each is then read afresh from its pods and placeholders, as in a new log."""
    for app in [roster.apps[key] for key in roster.gangs]:
        for request in list(app.requests.values()):
            if request.expires_ms is not None:
                roster.put_request(request.key, None)
        roster.put_record(app.key, app.without_gang())


def _settled(roster: Roster, outcome: Outcome) -> None:
    request = roster.request(outcome.target)
    if request is None or request.command_id != outcome.command_id or request.expires_ms is not None:
        return
    gang = roster.apps[request.application].gang
    retry_ms = FIRST_RETRY_MS << min(gang.attempt if gang else 0, MAX_DOUBLINGS)
    expires_ms = roster.world.time_of(outcome) + (SIGHTING_MS if outcome.applied else retry_ms)
    error = "" if outcome.applied else outcome.message or outcome.reason or "refused"
    roster.put_request(request.key, replace(request, expires_ms=expires_ms, error=error))


def _drop_lapsed_requests(roster: Roster, record: Application) -> None:
    """A new attempt stands in for every request that has had its answer."""
    app = roster.apps.get(record.key)
    if app is None or (app.gang and app.gang.attempt) == (record.gang and record.gang.attempt):
        return
    for request in list(app.requests.values()):
        if request.error or record.gang is None or (request.expires_ms or 2**62) <= roster.world.now_ms:
            roster.put_request(request.key, None)
