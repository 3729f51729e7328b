"""Who may speak for each producer, and which of its lists are still to come."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from berth.model.events import SINK_FORMAT, SINK_PRODUCER, SOURCE_PRODUCER, Fact, Outcome, ProducerClaimed
from berth.model.markers import RESERVED, RESTORE
from berth.model.state import Origin, ProducerState

# How long a producer may say nothing in the middle of its lists, where they can be done without.
LAPSE_MS = 60_000
_NAMES_SHOWN = 12


def describe_awaited(kinds: Mapping[str, Sequence[str]]) -> str:
    return " and ".join(
        f"the producer {producer!r:.80} has listed {', '.join(kind[:80] for kind in names[:_NAMES_SHOWN])}"
        for producer, names in list(kinds.items())[:_NAMES_SHOWN]
    )


class Producers:
    """The epoch of a kind's record is free, so an awaited one keeps there when its producer was last heard.

    That is the time of the round that read it, and 0 until that round ends.
    """

    def __init__(self) -> None:
        self._states: dict[tuple[str, str], ProducerState] = {}
        self._origins: dict[tuple[str, str], Origin] = {}
        # By producer, its awaited kinds.
        self._awaited: dict[str, set[str]] = {}

    @property
    def awaited(self) -> bool:
        return bool(self._awaited)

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
        return {producer: sorted(self._awaited[producer]) for producer in sorted(self._awaited)}

    def silent_since_ms(self, producer: str) -> int:
        """For a producer that is awaited. 0 if it has been heard in this round."""
        return min(self._states[producer, kind].epoch for kind in self._awaited[producer])

    def heard(self, producer: str) -> None:
        if producer in self._awaited and self.silent_since_ms(producer):
            self._stamp(producer, 0)

    def round_ended(self, now_ms: int) -> None:
        for producer in list(self._awaited):
            if not self.silent_since_ms(producer):
                self._stamp(producer, max(1, now_ms))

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
        if not self._state(producer, RESTORE).epoch or producer in self._awaited:
            return False
        self._forget(producer, RESTORE)
        return True

    def release(self, producer: str) -> None:
        for kind in list(self._awaited.get(producer, ())):
            self.end_list(producer, kind)

    def unclaim(self, producer: str) -> None:
        self._forget(producer, "")

    def origin(self, producer: str, kind: str) -> Origin:
        return self._origins.get((producer, kind)) or Origin(producer)

    def claim(self, claim: ProducerClaimed) -> None:
        self.release(claim.producer)
        self.restore(ProducerState(producer=claim.producer, kind="", epoch=claim.epoch))
        for kind in filter(_can_be_listed, claim.kinds):
            self.restore(replace(self._state(claim.producer, kind), awaited=True))

    def start_list(self, producer: str, kind: str) -> None:
        if _can_be_listed(kind):
            state = self._state(producer, kind)
            self.restore(replace(state, awaited=True, listing=state.listing + 1))

    def end_list(self, producer: str, kind: str) -> Origin:
        """Returns the origin of every object that the list held."""
        self.restore(replace(self._state(producer, kind), awaited=False, epoch=0))
        return self.origin(producer, kind)

    def records(self) -> Iterator[ProducerState]:
        return (self._states[key] for key in sorted(self._states))

    def restore(self, state: ProducerState) -> None:
        self._states[state.producer, state.kind] = state
        self._origins[state.producer, state.kind] = Origin(state.producer, state.listing)
        kinds = self._awaited.setdefault(state.producer, set())
        (kinds.add if state.awaited else kinds.discard)(state.kind)
        if not kinds:
            del self._awaited[state.producer]

    def _stamp(self, producer: str, since_ms: int) -> None:
        for kind in self._awaited[producer]:
            self._states[producer, kind] = replace(self._states[producer, kind], epoch=since_ms)

    def _forget(self, producer: str, kind: str) -> None:
        self._states.pop((producer, kind), None)
        self._origins.pop((producer, kind), None)

    def _state(self, producer: str, kind: str) -> ProducerState:
        return self._states.get((producer, kind)) or ProducerState(producer=producer, kind=kind)


def _can_be_listed(kind: str) -> bool:
    return bool(kind) and not kind.startswith(RESERVED)
