"""Runs a recorded workload again on the simulated cluster, and measures both worlds."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, cast

from msgspec.structs import replace

from berth.autoscaler.templates import Template, copy_template
from berth.bus.history import LATEST
from berth.bus.local import LocalLog
from berth.bus.log import Log, OnProgress
from berth.bus.span import Span
from berth.config.settings import ANY_SCHEDULER, Config
from berth.config.validation import config_warnings
from berth.explain.answers import Answer
from berth.explain.measures import Figures
from berth.explain.survey import Survey
from berth.explain.wording import counted, printable
from berth.explain.workload import Workload
from berth.hindsight.endings import is_cut_short
from berth.hindsight.playback import open_playback, scheduler_name
from berth.hindsight.reenactment import Reenactment, events_of, selects
from berth.model.base import Map
from berth.model.errors import InputError
from berth.model.events import NodeSeen
from berth.model.nodes import NODE_GROUP_LABEL, Node
from berth.model.rounds import SHADOW
from berth.simulation.groups import was_bought
from berth.simulation.identities import derive_uid
from berth.simulation.run import Simulation


class Supposition(NamedTuple):
    """How the other world differs."""

    adjust: Callable[[Config], Config] = lambda config: config
    added: Sequence[Node] = ()
    copies: Sequence[tuple[str, int]] = ()
    removed: Sequence[str] = ()


class Comparison(Answer, frozen=True):
    equal: bool
    start_ms: int
    seconds: float
    """How long both worlds were measured."""
    recorded: Figures
    whatif: Figures
    notes: list[str]


async def compare(
    log: Log, span: Span, since_ms: int | None, until_ms: int | None, other: Supposition, progress: OnProgress
) -> Comparison:
    start_ms = span.first_ms if since_ms is None else max(since_ms, span.first_ms)
    end_ms = span.last_ms if until_ms is None else until_ms
    if start_ms > min(end_ms, span.last_ms):
        raise InputError(f"that window is empty; the log covers {(span.last_ms - span.first_ms) / 1000:g} s")
    shadow = await scheduler_name(log) == SHADOW
    recorded = await _survey(log, start_ms, end_ms, shadow, progress)
    config, start_ms, notes = recorded.open(), recorded.meter.start_ms, []
    if config != recorded.world.config:
        notes.append("The recorded configuration changed later on. The what-if starts from the first.")
    config = other.adjust(replace(config, scheduler_names=(ANY_SCHEDULER,)) if shadow else config)
    notes += (f"Warning: {warning}" for warning in config_warnings(config))
    if config.autoscaler.cluster_api:
        config = replace(config, autoscaler=replace(config.autoscaler, cluster_api=False))
        notes.append("Cluster API groups are not simulated: their nodes come and go as recorded.")
    simulation = _simulation(config, recorded.workload, other, start_ms, end_ms)
    for commands in simulation.instants(until_ms):
        progress(len(commands))
    rerun = await _survey(LocalLog(simulation.log), start_ms, LATEST, False, progress)
    # A log that was cut short must not differ from itself merely because the rerun goes on.
    differs = config != recorded.open() or recorded.meter.figures(end_ms) != rerun.meter.figures(end_ms)
    if differs and until_ms is None:
        end_ms = max(end_ms, rerun.meter.last_pod_ms)
    if end_ms > span.last_ms:
        beyond = (end_ms - span.last_ms) / 1000
        notes.append(f"The last {beyond:g} s lie beyond the log, where the recorded world stands still.")
    lives = recorded.workload.lives
    if differs and (unknown := sum(is_cut_short(life) for life in lives.values())):
        notes.append(
            f"The log does not say how long {counted(unknown, 'evicted pod')} would have run. "
            "Here they run as long as they did."
        )
    before, after = recorded.meter.figures(end_ms), rerun.meter.figures(end_ms)
    return Comparison(before == after, start_ms, (end_ms - start_ms) / 1000, before, after, notes)


async def _survey(log: Log, start_ms: int, end_ms: int, shadow: bool, progress: OnProgress) -> Survey:
    """Reads on to the log's end, to learn how long the window's last pods ran."""
    survey = partial(Survey, start_ms=start_ms, end_ms=end_ms, was_bought=was_bought, shadow=shadow)
    async with open_playback(log, start_ms - 1, survey, followers=True) as playback:
        if playback.machine.started:
            # A trimmed log may keep a few rounds from before its oldest snapshot.
            meter = cast(Survey, playback.witness).meter
            meter.start_ms = max(start_ms, playback.machine.round.now_ms)
        await playback.play(progress=progress)
    return cast(Survey, playback.witness)


def _simulation(
    config: Config, workload: Workload, other: Supposition, start_ms: int, end_ms: int
) -> Simulation:
    nodes = {item.name: item for _, item, _ in workload.arrivals if isinstance(item, Node)}
    removed: set[str] = set()
    for pattern in other.removed:
        if not (selected := {name for name, node in nodes.items() if selects(pattern, node)}):
            raise InputError(f"no node matches {printable(pattern)}, besides any that the autoscaler bought")
        removed |= selected
    added = [*other.added, *_copies(nodes, other.copies)]
    if clash := next((node.name for node in added if node.name in nodes), None):
        raise InputError(f"the log already has a node {clash}; give the new one another name")
    events = chain((NodeSeen(at_ms=start_ms, node=node) for node in added), events_of(workload, end_ms))
    return Simulation(config, events, start_ms, cluster=Reenactment(config, workload, removed))


def _copies(nodes: dict[str, Node], copies: Sequence[tuple[str, int]]) -> Iterator[Node]:
    """A copy belongs to no node group, so that the autoscaler leaves it alone."""
    made = 0
    for name, count in copies:
        if name not in nodes:
            raise InputError(f"the log has no node {printable(name)} to copy")
        labels = Map(item for item in nodes[name].labels.items() if item[0] != NODE_GROUP_LABEL)
        template = Template(replace(nodes[name], labels=labels))
        for number in range(made + 1, made + count + 1):
            copy = f"{name}-copy-{number}"
            yield copy_template(template, copy, derive_uid("Node", copy)).node
        made += count
