"""Which commands still lack an outcome in the log, and so where a restart has to begin."""

from collections import OrderedDict
from collections.abc import Mapping

from berth.bus.topics import EVENTS


class OpenCommands:
    """Keeps, for each topic of commands, a floor: an events offset that its later outcomes cannot precede."""

    def __init__(self, positions: Mapping[str, int], inherited_ends: Mapping[str, int], floor: int) -> None:
        self._positions = dict(positions)
        self._inherited_ends = inherited_ends
        self._floors = dict.fromkeys(positions, floor)
        self._events_reached = floor
        self._open: dict[str, OrderedDict[str, tuple[int, int]]] = {
            topic: OrderedDict() for topic in positions
        }

    def is_inherited(self, topic: str, offset: int) -> bool:
        return offset < self._inherited_ends[topic]

    def count(self, topic: str) -> int:
        return len(self._open[topic])

    def round_began(self, topic: str, events_offset: int) -> None:
        """A round's outcomes come after the events that it read."""
        self._floors[topic] = max(self._floors[topic], events_offset)
        self.events_reached(events_offset)

    def events_reached(self, offset: int) -> None:
        self._events_reached = max(self._events_reached, offset)

    def open(self, topic: str, offset: int, command_id: str) -> bool:
        """False for a command that is open already."""
        if command_id in self._open[topic]:
            return False
        self._open[topic][command_id] = offset, self._floor(topic, offset)
        return True

    def close(self, command_id: str) -> None:
        for commands in self._open.values():
            commands.pop(command_id, None)

    def read_up_to(self, topic: str, position: int) -> None:
        self._positions[topic] = position

    def offsets(self) -> dict[str, int]:
        """For each topic its oldest open command, and for the events the first outcome that may matter."""
        resume = {
            topic: next(iter(self._open[topic].values()), (position, self._floor(topic, position)))
            for topic, position in self._positions.items()
        }
        offsets = {topic: offset for topic, (offset, _) in resume.items()}
        return offsets | {EVENTS: min(floor for _, floor in resume.values())}

    def _floor(self, topic: str, offset: int) -> int:
        # Only an earlier sink can have written an outcome before this one has read the command.
        return self._floors[topic] if self.is_inherited(topic, offset) else self._events_reached
