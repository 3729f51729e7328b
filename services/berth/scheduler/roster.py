"""Berth's pods, grouped by application and charged to queues. All of it follows from the state."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.model.applications import RESERVING, Application, Gang
from berth.model.quantities import PODS
from berth.model.state import PlaceholderRequest, PodState
from berth.placement.hosts import Occupant
from berth.policy.applications import application_key, reserves_room, task_groups_text
from berth.policy.ownership import is_ours, warnings
from berth.policy.queues import queue_tree
from berth.scheduler.ledger import Amounts, Ledger, Queue, add_to
from berth.state.world import World


class App:
    """An application's pods. The sets hold UIDs, in an order that must not show."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.record: Application | None = None
        self.queue: Queue | None = None
        self.members: dict[str, None] = {}
        self.unplaced: dict[str, None] = {}
        self.declarers: dict[str, None] = {}
        self.placeholders: dict[str, None] = {}
        self.requests: dict[str, PlaceholderRequest] = {}
        # Kept only when there are queues.
        self.used: Amounts = {}
        self.leaving: Amounts = {}

    @property
    def gang(self) -> Gang | None:
        return self.record.gang if self.record else None

    @property
    def running(self) -> bool:
        return bool(self.used.get(PODS))

    def start_obstacle(self) -> str:
        """Which limit on running applications keeps it from starting, or ""."""
        return "" if self.queue is None or self.running else self.queue.over_max_applications()

    def obstacle(self, demand: Amounts) -> str:
        """Which limit of its queues keeps it from taking this much more, or ""."""
        if self.queue is None:
            return ""
        return self.start_obstacle() or self.queue.over_max(demand)

    def with_gang(self, **changes: object) -> Application:
        if self.record is None or self.record.gang is None:
            raise LookupError(f"application {self.key} has no gang")
        return replace(self.record, gang=replace(self.record.gang, **changes))

    def without_gang(self) -> Application:
        return replace(self.with_gang(), gang=None)


class Roster:
    def __init__(self, world: World) -> None:
        self.world = world
        self.ledger = Ledger(world, queue_tree(world.config))
        self.apps: dict[str, App] = {}
        self.app_of: dict[str, App] = {}
        # How many placed pods have each priority.
        self.priorities: dict[int, int] = {}
        self.gangs: dict[str, None] = {}
        self.reserving: dict[str, App] = {}
        self.gangs_version = 0
        self.queued_binds = 0
        self.assumed: dict[str, None] = {}
        # Work for the next round: pods to file again, pods to warn about, applications to tend.
        self.stale: dict[str, None] = {}
        self.unnoticed: dict[str, None] = {}
        self.untended: dict[str, None] = {}
        self._suspect: dict[str, None] = {}
        self._requests: dict[str, PlaceholderRequest] = {}
        world.pods.observer = self._on_pod
        for state in world.pods.by_uid.values():
            self._on_pod(None, state, None, world.cluster.occupants.get(state.pod.uid))

    def states(self, uids: dict[str, None]) -> list[PodState]:
        """In order of creation, then of appearance."""
        states = [self.world.pods.by_uid[uid] for uid in uids]
        return sorted(states, key=lambda state: (state.pod.created_ms, state.arrival))

    def live(self, uids: dict[str, None]) -> list[PodState]:
        """Those of `states` that are not leaving."""
        return [state for state in self.states(uids) if not state.leaving]

    def is_deserted(self, app: App) -> bool:
        return all(self.world.pods.by_uid[uid].leaving for uid in app.members)

    def request(self, key: str) -> PlaceholderRequest | None:
        return self._requests.get(key)

    def put_record(self, key: str, record: Application | None) -> None:
        app = self.apps.get(key)
        if app is None:
            return
        old = app.record
        self.world.journal.remember(self.put_record, key, old)
        app.record = record
        self.untended[key] = None
        if (old and old.gang and old.gang.phase) != (record and record.gang and record.gang.phase):
            self.gangs_version += 1
            _include(self.gangs, key, 1 if app.gang else -1)
            self.reserving.pop(key, None)
            if app.gang and app.gang.phase == RESERVING:
                self.reserving[key] = app
            self.stale.update(app.unplaced)
        if (old and (old.queue, old.namespace)) != (record and (record.queue, record.namespace)):
            self._charge_queues(app, -1)
            if app.queue is not None and old is not None:
                self.ledger.leave(app.queue, old)
            app.queue = self.ledger.join(record) if record else None
            self._charge_queues(app, 1)
            self.stale.update(app.unplaced)

    def put_request(self, key: str, request: PlaceholderRequest | None) -> None:
        old = self._requests.pop(key, None)
        self.world.journal.remember(self.put_request, key, old)
        if old is not None:
            del self.apps[old.application].requests[key]
            self.untended[old.application] = None
        if request is not None and request.application in self.apps:
            self._requests[key] = self.apps[request.application].requests[key] = request
            self.untended[request.application] = None

    def records(self) -> Iterator[Application | PlaceholderRequest]:
        yield from (record for key in sorted(self.apps) if (record := self.apps[key].record))
        yield from (self._requests[key] for key in sorted(self._requests))

    def restore(self, record: Application | PlaceholderRequest) -> None:
        if isinstance(record, Application):
            self.put_record(record.key, record)
        else:
            self.put_request(record.key, record)

    def _on_pod(
        self, old: PodState | None, new: PodState | None, before: Occupant | None, after: Occupant | None
    ) -> None:
        state = new or old
        if state is None:
            return
        uid = state.pod.uid
        app = was = self.app_of.get(uid)
        if was is not None and old is not None:
            self._count(was, old, before, -1)
        if old is None or new is None or old.pod is not new.pod:
            app = self._enrol(uid, was, new)
        if app is not None and new is not None:
            self._count(app, new, after, 1)
        if was is not None and was is not app and not was.members and not was.placeholders:
            self._end(was)

    def _enrol(self, uid: str, was: App | None, state: PodState | None) -> App | None:
        if was is not None:
            del self.app_of[uid]
            for group in (was.members, was.declarers, was.placeholders, self._suspect):
                group.pop(uid, None)
        if state is None or not is_ours(pod := state.pod, self.world.config):
            return None
        key = application_key(pod)
        app = self.app_of[uid] = self.apps.get(key) or self.apps.setdefault(key, App(key))
        if reserves_room(pod):
            app.placeholders[uid] = None
        else:
            app.members[uid] = None
            if pod.annotations and task_groups_text(pod):
                app.declarers[uid] = None
        if warnings(pod):
            self._suspect[uid] = None
        if self._requests and pod.key in self._requests:
            self.put_request(pod.key, None)
        if app.record is None and self.ledger.tree is not None:
            self.untended[key] = None
        return app

    def _count(self, app: App, state: PodState, occupant: Occupant | None, sign: int) -> None:
        pod = state.pod
        if not state.node or state.retry_ms:
            self.stale[pod.uid] = None
        if not state.node:
            _include(app.unplaced, pod.uid, sign)
        if state.bind_id:
            self.queued_binds += sign * state.bind_queued
            _include(self.assumed, pod.uid, sign)
        if self._suspect and pod.uid in self._suspect and not state.noticed:
            _include(self.unnoticed, pod.uid, sign)
        if app.placeholders or app.declarers or (app.record is not None and app.record.gang):
            self.untended[app.key] = None
        if occupant is not None:
            priority = pod.spec.priority
            self.priorities[priority] = count = self.priorities.get(priority, 0) + sign
            if not count:
                del self.priorities[priority]
            if self.ledger.tree is not None:
                self._charge(app, {**occupant.requests, PODS: 1}, state.leaving, sign)

    def _charge(self, app: App, amounts: Amounts, leaving: bool, sign: int) -> None:
        was_running = app.running
        accounts: tuple[App | Queue, ...] = (app, *app.queue.lineage) if app.queue else (app,)
        for account in accounts:
            add_to(account.used, amounts, sign)
            if leaving:
                add_to(account.leaving, amounts, sign)
        if app.queue is not None:
            app.queue.touch()
            if app.running != was_running:
                for queue in app.queue.lineage:
                    queue.running += sign

    def _charge_queues(self, app: App, sign: int) -> None:
        for queue in app.queue.lineage if app.queue else ():
            add_to(queue.used, app.used, sign)
            add_to(queue.leaving, app.leaving, sign)
            queue.running += sign * app.running
        self.ledger.limits_version += app.running

    def _end(self, app: App) -> None:
        for key in list(app.requests):
            self.put_request(key, None)
        self.put_record(app.key, None)
        del self.apps[app.key]


def _include(uids: dict[str, None], uid: str, sign: int) -> None:
    if sign > 0:
        uids[uid] = None
    else:
        uids.pop(uid, None)
