"""Who may speak for each producer, and which of its lists are still to come."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.model.events import SINK_FORMAT, SINK_PRODUCER, Fact, Outcome, ProducerClaimed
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
        return claim is not None and fact.epoch != claim.epoch

    def origin(self, producer: str, kind: str) -> Origin:
        return self._origins.get((producer, kind)) or Origin(producer)

    def claim(self, claim: ProducerClaimed) -> None:
        for (producer, _), state in list(self._states.items()):
            if producer == claim.producer:
                self.restore(replace(state, awaited=False))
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

    def _state(self, producer: str, kind: str) -> ProducerState:
        return self._states.get((producer, kind)) or ProducerState(producer=producer, kind=kind)
