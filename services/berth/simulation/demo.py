"""The demo's story. Only the chapters' openings are written here: every other line is a real decision."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from berth.config.loading import load_config
from berth.simulation.chronicle import timeline_entry
from berth.simulation.expectations import differences, parse_expectations
from berth.simulation.inputs import read_inputs
from berth.simulation.run import Simulation, new_log

STORY = Path(__file__).with_name("demo.yaml")


class Chapter(NamedTuple):
    from_seconds: int
    title: str
    opening: str


CHAPTERS = (
    Chapter(0, "A recreated pod", "db-0 is deleted and created again while its bind is on the way."),
    Chapter(20, "An ignored pod", "legacy carries the ignore-application annotation."),
    Chapter(40, "A gang", "Two trainers must start together, so placeholders take their room first."),
    Chapter(80, "A scale-up", "Two web pods find no room, and refuse to share a host."),
    Chapter(200, "An eviction", "n1 runs out of memory. db-0 uses the most, but cache is over its request."),
)


def play(directory: Path) -> tuple[Simulation, list[str]]:
    """Runs the story on a file log. Also returns how it differed from its expectations, if it did."""
    inputs = read_inputs([STORY])
    config = load_config(None, inputs.configs, from_files=True)
    with new_log(directory) as log:
        simulation = Simulation(config, inputs.events, log=log)
        for _ in simulation.instants():
            pass
    return simulation, differences(parse_expectations(inputs.expectations), simulation)


def chapters(simulation: Simulation) -> Iterator[tuple[Chapter, list[str]]]:
    lines: dict[Chapter, list[str]] = {chapter: [] for chapter in CHAPTERS}
    for command in simulation.ledger.commands:
        chapter = max(chapter for chapter in CHAPTERS if 1000 * chapter.from_seconds <= command.at_ms)
        lines[chapter].append(timeline_entry(simulation, command))
    for chapter, told in lines.items():
        yield chapter, told or [f"{chapter.from_seconds:>7} s  no command"]
