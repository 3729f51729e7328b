"""Keeps a gang's placeholders to the number that it wants, and moves it from phase to phase."""

from itertools import count, islice

from berth.model import applications
from berth.model.applications import Gang
from berth.model.base import Map
from berth.model.commands import SCHEDULING_SKIPPED, CreatePlaceholder, DeletePlaceholder, Unschedulable
from berth.model.state import PodState
from berth.policy.applications import application_id, parameters_text, task_group_name, task_groups_text
from berth.policy.placeholders import placeholder_manifest, placeholder_name
from berth.policy.task_groups import TaskGroup, parse_parameters
from berth.scheduler.gangs.members import forming_until, groups_of, placeholders_wanted, places_left
from berth.scheduler.gangs.planning import hardest_first, plan_whole
from berth.scheduler.gangs.replacement import replace_placeholders
from berth.scheduler.holds import quota_obstacle
from berth.scheduler.registration import fail_waiting
from berth.scheduler.roster import App, Roster
from berth.state.decider import Outbox

# Placeholders outlive a running gang's last pod by this long, in case a controller is making the next.
IDLE_MS = 30_000
LAST_CHANCE_MS = 1_000
TIMED_OUT = "ResourceReservationTimeout"


class Upkeep:
    """One visit to one application. A second visit in the same state decides nothing."""

    def __init__(self, roster: Roster, outbox: Outbox, app: App) -> None:
        self._roster = roster
        self._outbox = outbox
        self._app = app

    def run(self) -> None:
        expired = self._app.gang is not None and self._expire(self._app.gang)
        held = self._prune("Timeout" if expired else "Unwanted")
        if self._phase in (applications.RESERVING, applications.RUNNING):
            self._advance(held)
            if self._phase == applications.RUNNING:
                replace_placeholders(self._roster, self._outbox, self._app, held)
            self._top_up(held)
            self._set_timer(held)
        self._tell_members(held)

    def next_visit_ms(self) -> int | None:
        gang = self._app.gang
        if gang is None:
            return None
        times = [gang.deadline_ms, None if gang.idle_ms is None else gang.idle_ms + IDLE_MS]
        times.append(forming_until(self._app))
        times += [request.expires_ms for request in self._app.requests.values()]
        return min((time for time in times if time is not None and time > self._outbox.now_ms), default=None)

    @property
    def _phase(self) -> str:
        return self._app.gang.phase if self._app.gang else ""

    def _update(self, **changes: object) -> None:
        if (record := self._app.with_gang(**changes)) != self._app.record:
            self._outbox.add(record)

    def _expire(self, gang: Gang) -> bool:
        """Returns whether the gang has just timed out."""
        app, now_ms = self._app, self._outbox.now_ms
        everything = Map({group.name: group.min_member for group in groups_of(gang)})
        if gang.phase == applications.INVALID:
            self._forget_if_mended(gang)
        elif gang.phase == applications.RESERVING and self._roster.is_deserted(app):
            self._outbox.add(app.without_gang())
        elif not app.members and everything:
            if gang.idle_ms is None:
                self._update(idle_ms=now_ms)
            elif now_ms >= gang.idle_ms + IDLE_MS:
                self._outbox.add(app.without_gang())
        elif gang.idle_ms is not None:
            self._update(idle_ms=None)
        if app.gang is None or gang.deadline_ms is None or now_ms < gang.deadline_ms:
            return False
        parameters = parse_parameters(gang.parameters)
        if gang.phase == applications.RESERVING and (reprieve_ms := self._reprieve(parameters.timeout_ms)):
            self._update(deadline_ms=now_ms + reprieve_ms)
            return False
        message = f"gang {app.key} did not get all its room within {parameters.timeout_ms // 1000} s"
        if gang.phase == applications.RUNNING:
            self._update(phase=applications.RUNNING, deadline_ms=None, taken=everything)
        elif parameters.hard:
            self._update(phase=applications.FAILED, deadline_ms=None, reason=TIMED_OUT, message=message)
        else:
            self._update(phase=applications.RELEASED, deadline_ms=None, message=message)
        return True

    def _reprieve(self, timeout_ms: int) -> int:
        """How much longer a gang at its deadline gets, because it has its room or can take it now."""
        app, world = self._app, self._roster.world
        live = self._roster.live(app.placeholders)
        if len(live) < placeholders_wanted(app.gang):
            return 0
        if all(state.node or state.held_node for state in live):
            return timeout_ms
        waiting = [state for state in live if not state.node]
        fits = not quota_obstacle(app, waiting) and plan_whole(world, hardest_first(world, waiting))
        return LAST_CHANCE_MS if fits else 0

    def _forget_if_mended(self, gang: Gang) -> None:
        declared = (state.pod for state in self._roster.states(self._app.declarers) if not state.leaving)
        if (gang.task_groups, gang.parameters) not in (
            (task_groups_text(p), parameters_text(p)) for p in declared
        ):
            self._outbox.add(self._app.without_gang())

    def _prune(self, reason: str) -> dict[str, list[PodState]]:
        """Deletes the placeholders that nothing wants, and returns the rest by group, bound ones first."""
        nodes, left = self._roster.world.cluster.nodes, places_left(self._app.gang)
        held: dict[str, list[PodState]] = {group: [] for group in left}
        for state in sorted(self._roster.states(self._app.placeholders), key=lambda state: not state.node):
            if state.leaving:
                continue
            group, lost = task_group_name(state.pod), bool(state.node) and nodes.node(state.node) is None
            if not lost and len(held.get(group, ())) < left.get(group, 0):
                held[group].append(state)
            elif state.retry_ms <= self._outbox.now_ms:
                self._outbox.about(state.pod, DeletePlaceholder, reason="NodeLost" if lost else reason)
        return held

    def _advance(self, held: dict[str, list[PodState]]) -> None:
        app, left = self._app, places_left(self._app.gang)
        reserved = all(sum(bool(s.pod.node) for s in held[group]) >= places for group, places in left.items())
        started = bool(app.gang and app.gang.taken) or len(app.unplaced.keys() & app.members) < len(
            app.members
        )
        if reserved:
            self._update(phase=applications.RUNNING)
        elif self._phase == applications.RUNNING and not started:
            self._update(phase=applications.RESERVING)

    def _top_up(self, held: dict[str, list[PodState]]) -> None:
        app, gang, now_ms = self._app, self._app.gang, self._outbox.now_ms
        coming = [
            r.task_group for r in app.requests.values() if r.expires_ms is None or r.expires_ms > now_ms
        ]
        left = places_left(gang)
        missing = [(g, left[g.name] - len(held[g.name]) - coming.count(g.name)) for g in groups_of(gang)]
        if gang is None or all(number <= 0 for _, number in missing):
            return
        owners = self._roster.live(app.members)
        owners.sort(key=lambda state: state.pod.uid != gang.originator_uid)
        if owners:
            self._update(attempt=gang.attempt + 1)
            for group, number in missing:
                self._create(owners[0], gang, group, max(0, number))

    def _create(self, owner: PodState, gang: Gang, group: TaskGroup, number: int) -> None:
        world, app, pod = self._roster.world, self._app, owner.pod
        queue = app.record.queue if app.record else ""
        names = (placeholder_name(application_id(pod), group.name, pod.uid, i, gang.attempt) for i in count())
        unused = (name for name in names if world.pods.named(f"{pod.namespace}/{name}") is None)
        for name in islice(unused, number):
            manifest = placeholder_manifest(
                name, pod, group, queue, gang.task_groups, gang.parameters, world.config
            )
            self._outbox.command(
                CreatePlaceholder,
                namespace=pod.namespace,
                name=name,
                application=app.key,
                task_group=group.name,
                manifest=manifest,
            )

    def _set_timer(self, held: dict[str, list[PodState]]) -> None:
        gang = self._app.gang
        if gang is None:
            return
        if not any(places_left(gang).values()):
            self._update(deadline_ms=None)
        elif self._creation_error() or any(state.node for states in held.values() for state in states):
            # A gang whose placeholders the cluster refuses would otherwise wait for ever.
            start_timer(self._outbox, self._app)

    def _creation_error(self) -> str:
        return min((request.error for request in self._app.requests.values() if request.error), default="")

    def _tell_members(self, held: dict[str, list[PodState]]) -> None:
        app, gang = self._app, self._app.gang
        if gang is None:
            return
        if gang.phase == applications.FAILED:
            fail_waiting(self._roster, self._outbox, app, gang.reason, gang.message)
            return
        if gang.phase == applications.INVALID:
            message = gang.message
        elif gang.phase != applications.RESERVING:
            return
        elif error := self._creation_error():
            message = f"gang {app.key} cannot create its placeholders: {error}"
        elif any(state.reported_reason and not state.node for states in held.values() for state in states):
            message = f"gang {app.key} is waiting for room for all its placeholders"
        else:
            return
        for state in self._roster.states(app.unplaced):
            waiting = state.pod.uid in app.members and not state.leaving and not state.pod.spec.gates
            # The API server's errors name the placeholder, so they differ with every attempt.
            if waiting and state.reported_message.partition(": ")[0] != message.partition(": ")[0]:
                self._outbox.about(state.pod, Unschedulable, reason=SCHEDULING_SKIPPED, message=message)


def start_timer(outbox: Outbox, app: App) -> None:
    if app.gang is not None and app.gang.deadline_ms is None:
        outbox.add(
            app.with_gang(deadline_ms=outbox.now_ms + parse_parameters(app.gang.parameters).timeout_ms)
        )
