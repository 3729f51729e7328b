"""Who may speak for each producer, and which of its lists are still to come."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.model.events import SINK_FORMAT, SINK_PRODUCER, SOURCE_PRODUCER, Fact, Outcome, ProducerClaimed
from berth.model.markers import RESTORE
from berth.model.state import Origin, ProducerState


class Producers:
    def __init__(self) -> None:
        self._states: dict[tuple[str, str], ProducerState] = {}
        self._origins: dict[tuple[str, str], Origin] = {}

    @property
    def awaited(self) -> bool:
        return any(state.awaited for state in self._states.values())

    @property
    def sink_format(self) -> int:
        """The newest format of commands that the sink can apply."""
        return max(1, self._state(SINK_FORMAT, "").epoch)

    def answered(self, outcome: Outcome) -> None:
        """After a rollback no announcement comes, and only the sink's outcomes show it."""
        announced = self._states.get((SINK_FORMAT, ""))
        if announced is not None and outcome.producer == SINK_PRODUCER and outcome.epoch != announced.epoch:
            self.restore(replace(announced, epoch=outcome.epoch))

    def is_stale(self, fact: Fact) -> bool:
        """Whether it comes from a process that another has since replaced."""
        claim = self._states.get((fact.producer, ""))
        if claim is None or fact.epoch == claim.epoch:
            return False
        # The sink and simple producers make no claim, so one in their name must not silence them.
        return fact.producer != SINK_PRODUCER and bool(fact.producer or fact.epoch)

    def awaited_kinds(self) -> dict[str, list[str]]:
        """By producer."""
        kinds: dict[str, list[str]] = {}
        for state in self.records():
            if state.awaited:
                kinds.setdefault(state.producer, []).append(state.kind)
        return kinds

    def has_claim(self, producer: str) -> bool:
        return (producer, "") in self._states

    def lists_the_truth(self, producer: str, kind: str) -> bool:
        """Whether a list is under way that no earlier record can be newer than."""
        state = self._states.get((producer, kind))
        listing = state is not None and state.awaited
        return listing and (producer == SOURCE_PRODUCER or self._state(producer, RESTORE).epoch > 0)

    def note_restore(self, producer: str) -> None:
        self.restore(ProducerState(producer=producer, kind=RESTORE, epoch=1))

    def take_restore(self, producer: str) -> bool:
        """True once for a restore, when the last of the producer's lists has ended."""
        if not self._state(producer, RESTORE).epoch or producer in self.awaited_kinds():
            return False
        self._forget(producer, RESTORE)
        return True

    def release(self, producer: str) -> None:
        for state in list(self._states.values()):
            if state.producer == producer and state.awaited:
                self.restore(replace(state, awaited=False))

    def unclaim(self, producer: str) -> None:
        self._forget(producer, "")

    def origin(self, producer: str, kind: str) -> Origin:
        return self._origins.get((producer, kind)) or Origin(producer)

    def claim(self, claim: ProducerClaimed) -> None:
        self.release(claim.producer)
        self.restore(ProducerState(producer=claim.producer, kind="", epoch=claim.epoch))
        for kind in filter(None, claim.kinds):
            self.restore(replace(self._state(claim.producer, kind), awaited=True))

    def start_list(self, producer: str, kind: str) -> None:
        state = self._state(producer, kind)
        self.restore(replace(state, awaited=True, listing=state.listing + 1))

    def end_list(self, producer: str, kind: str) -> Origin:
        """Returns the origin of every object that the list held."""
        self.restore(replace(self._state(producer, kind), awaited=False))
        return self.origin(producer, kind)

    def records(self) -> Iterator[ProducerState]:
        return (self._states[key] for key in sorted(self._states))

    def restore(self, state: ProducerState) -> None:
        self._states[state.producer, state.kind] = state
        self._origins[state.producer, state.kind] = Origin(state.producer, state.listing)

    def _forget(self, producer: str, kind: str) -> None:
        self._states.pop((producer, kind), None)
        self._origins.pop((producer, kind), None)

    def _state(self, producer: str, kind: str) -> ProducerState:
        return self._states.get((producer, kind)) or ProducerState(producer=producer, kind=kind)
