"""What the round loop needs of a decider."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from berth.config.settings import Config
from berth.model.records import Decision, Record, StateRecord


class Decider(Protocol):
    """A state machine with no I/O, clock or randomness.

    A round is: `apply` each input; then `decide`, or `apply` the decisions that were recorded; then
    `apply` the `Round`. Snapshots are taken between rounds.
    """

    service: str
    # Whether its input also holds the scheduler's decisions and rounds, each after the events it read.
    follows_scheduler: bool

    def configure(self, config: Config) -> None:
        """Takes effect between rounds."""

    def apply(self, record: Record) -> None: ...

    def decide(self, now_ms: int, limit: int) -> list[Decision]:
        """Returns decisions that it has already applied. It stops after about `limit` of them."""

    def redecide(self, now_ms: int, limit: int, recorded: Sequence[Decision]) -> list[Decision]:
        """Returns what `decide` would, but leaves the state as applying `recorded` does."""

    def next_deadline(self) -> int | None:
        """When time alone could next change a decision. It may lie in the past if work is left."""

    def snapshot(self) -> Iterator[StateRecord]:
        """Equal states give equal records, in the same order."""

    def restore(self, record: StateRecord) -> None:
        """Takes a snapshot's records, in order, into a new and configured decider."""

    def gauges(self) -> dict[tuple[str, str], float]:
        """Figures for monitoring, by name and reason (empty where there is none)."""
