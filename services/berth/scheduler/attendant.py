"""Visits the applications that need something other than a node: a queue, placeholders, a verdict."""

from berth.model.commands import Notice
from berth.placement import changes
from berth.policy.ownership import warnings
from berth.scheduler.gangs.upkeep import Upkeep
from berth.scheduler.registration import register
from berth.scheduler.roster import App, Roster
from berth.scheduler.timers import Timers
from berth.state.decider import Outbox


class Attendant:
    def __init__(self, roster: Roster) -> None:
        self.timers = Timers()
        self._roster = roster
        # Gangs whose members wait for a place that suits, with the cluster's version at the last try.
        self._restless: dict[str, int] = {}

    def visit_all(self, outbox: Outbox) -> None:
        roster, cluster = self._roster, self._roster.world.cluster
        roster.untended.update(dict.fromkeys(self.timers.expired(outbox.now_ms)))
        if cluster.changes & changes.NODES:
            roster.untended.update(dict.fromkeys(roster.gangs))
        for key in sorted(roster.untended.keys() | self._restless.keys()):
            if key not in roster.untended and self._restless[key] == cluster.version:
                continue
            if outbox.full:
                return
            self._restless.pop(key, None)
            self.timers.set(key, None)
            roster.untended.pop(key, None)
            if (app := roster.apps.get(key)) is not None:
                self._visit(outbox, app)

    def warn(self, outbox: Outbox) -> None:
        for state in self._roster.states(self._roster.unnoticed):
            if not outbox.full:
                outbox.about(state.pod, Notice, reason="PodMetadata", message="; ".join(warnings(state.pod)))

    def _visit(self, outbox: Outbox, app: App) -> None:
        roster = self._roster
        register(roster, outbox, app)
        if app.gang is None and not app.placeholders:
            return
        upkeep = Upkeep(roster, outbox, app)
        upkeep.run()
        self.timers.set(app.key, upkeep.next_visit_ms())
        roster.stale.update(app.unplaced)
        if app.placeholders and app.key not in roster.reserving and app.unplaced.keys() & app.members:
            self._restless[app.key] = roster.world.cluster.version
