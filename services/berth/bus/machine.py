"""A decider taken through rounds, with no I/O. Live runs, restarts, simulations and replays all use it."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from berth import __version__
from berth.bus.inputs import Intake
from berth.bus.records import DeadLetter, Logged, Snapshot
from berth.config.canonical import config_digest, config_from_text, config_text
from berth.config.settings import Config
from berth.model.notes import Note
from berth.model.records import Decision, Record, StateRecord
from berth.model.rounds import Configured, Round
from berth.placement.plugins import installed, require
from berth.state.decider import WorldDecider
from berth.state.protocol import Decider

Build = Callable[[str, Config], Decider]
Adjust = Callable[[Config], Config]


def make_decider(service: str, config: Config) -> Decider:
    """Imported on use, so that a process loads only the deciders that it runs."""
    module = importlib.import_module(f"berth.{service}.decider")
    decider: Decider = getattr(module, service.capitalize())(config)
    return decider


class Setup(NamedTuple):
    """A configuration, and the record that logs it."""

    record: Configured
    config: Config

    @classmethod
    def logged(cls, record: Configured) -> "Setup":
        return cls(record, config_from_text(record.text))

    @classmethod
    def of(cls, service: str, config: Config) -> "Setup":
        # Going by way of the text gives a live run exactly what its replay will get.
        text = config_text(replace(config, plugins=require(config.plugins)))
        return cls.logged(Configured(service=service, digest=config_digest(text), text=text))


class Step(NamedTuple):
    """One round: what it read and what it decided."""

    round: Round
    inputs: list[Record]
    decisions: list[Decision]
    setup: Setup
    configured: Configured | None
    """Set when the configuration changed with this round."""
    rejected: list[DeadLetter]

    @property
    def config(self) -> Config:
        return self.setup.config

    def records(self) -> list[Logged]:
        """As the decider's topic holds it."""
        return [*([self.configured] if self.configured else []), self.round, *self.decisions]


class Checkpoint(NamedTuple):
    manifest: Snapshot
    records: list[StateRecord]


def before_first_round(service: str) -> Round:
    return Round(service=service, number=0, now_ms=0, events_offset=0)


class Machine:
    def __init__(self, service: str, build: Build = make_decider, adjust: Adjust | None = None) -> None:
        """`adjust` puts another configuration in the place of each recorded one."""
        self.round = before_first_round(service)
        self.setup: Setup | None = None
        self._build = build
        self._adjust = adjust
        self._decider: Decider | None = None

    @property
    def started(self) -> bool:
        return self._decider is not None

    @property
    def decider(self) -> Decider:
        if self._decider is None:
            raise RuntimeError("there is no decider before the first configuration")
        return self._decider

    def configure(self, setup: Setup) -> None:
        if self.setup is not None and self.setup.record.digest == setup.record.digest:
            return
        self.setup = setup
        if missing := [plugin for plugin in installed(setup.config.plugins) if "==" not in plugin]:
            structlog.get_logger().warning("leaving out plugins that are not installed", plugins=missing)
        config = self._adjust(setup.config) if self._adjust else setup.config
        if self._decider is None:
            self._decider = self._build(self.round.service, config)
        else:
            self._decider.configure(config)

    def restore(self, checkpoint: Checkpoint) -> None:
        """It may be given the records a part at a time."""
        self.configure(Setup.logged(checkpoint.manifest.configured))
        restore = self.decider.restore
        for record in checkpoint.records:
            restore(record)
        self.round = checkpoint.manifest.round

    def decide(self, setup: Setup, intake: Intake, now_ms: int, limit: int) -> Step:
        """Makes the next round. Unless it is committed, the machine is ahead of the log for good."""
        self.configure(setup)
        self._apply(intake.records)
        now_ms = max(now_ms, self.round.now_ms, intake.latest_ms)
        decisions, limit = self._decide(now_ms, limit) if limit else ([], 0)
        changed = setup.record.digest != self.round.config_digest
        round = Round(
            service=self.round.service,
            number=self.round.number + 1,
            now_ms=now_ms,
            events_offset=intake.events_offset,
            scheduler_offset=intake.scheduler_offset,
            decisions=sum(not isinstance(decision, Note) for decision in decisions),
            limit=limit,
            version=__version__,
            config_digest=setup.record.digest,
        )
        self._close(round)
        return Step(
            round, intake.records, decisions, setup, setup.record if changed else None, intake.rejected
        )

    def read(self, step: Step) -> None:
        """Brings the state to what a recorded round saw. Follow it with `settle` or `redecide`."""
        self.configure(step.setup)
        self._apply(step.inputs)

    def settle(self, step: Step) -> None:
        self._apply(step.decisions)
        self._close(step.round)

    def redecide(self, step: Step) -> list[Decision]:
        """What this decider makes of the round. The state goes on from what was recorded."""
        if not step.round.limit:
            self.settle(step)
            return []
        decisions = self.decider.redecide(step.round.now_ms, step.round.limit, step.decisions)
        self._close(step.round)
        return decisions

    def fold(self, step: Step) -> None:
        self.read(step)
        self.settle(step)

    def _decide(self, now_ms: int, limit: int) -> tuple[list[Decision], int]:
        """Also returns the limit that makes a replay stop where this did."""
        decider = self.decider
        if not isinstance(decider, WorldDecider):
            return decider.decide(now_ms, limit), limit
        decider.may_stop_early, decider.last_limit = True, limit
        try:
            return decider.decide(now_ms, limit), decider.last_limit
        finally:
            decider.may_stop_early = False

    def _apply(self, records: list[Record] | list[Decision]) -> None:
        apply = self.decider.apply
        for record in records:
            apply(record)

    def _close(self, round: Round) -> None:
        self.decider.apply(round)
        self.round = round
