"""`berth whatif`: runs a recorded workload again in another world."""

from functools import partial
from typing import TYPE_CHECKING

import click

from berth.cli.log_access import ask
from berth.cli.moments import Moment, window_options
from berth.cli.options import LogChoice, directory_argument, log_options, output_option
from berth.cli.output import echo_json
from berth.model.errors import InputError

if TYPE_CHECKING:
    from berth.model.nodes import Node

MAX_COPIES = 20_000


@click.command()
@directory_argument
@log_options
@click.option("--config", "config_path", metavar="FILE", help="Run with these keys changed.")
@click.option("--add-nodes", multiple=True, metavar="FILE", help="Add the Node manifests in this file.")
@click.option("--copy-node", multiple=True, metavar="NAME[=COUNT]", help="Add nodes like a recorded one.")
@click.option(
    "--remove-node", multiple=True, metavar="PATTERN", help="Do without nodes: n1, 'gpu-*' or LABEL=VALUE."
)
@window_options
@output_option
def whatif(
    directory: str | None,
    where: LogChoice,
    config_path: str | None,
    add_nodes: tuple[str, ...],
    copy_node: tuple[str, ...],
    remove_node: tuple[str, ...],
    since: Moment | None,
    until: Moment | None,
    output: str,
) -> None:
    """Run a recorded workload again under another configuration, and compare.

    Each pod arrives when it did and runs as long as it did, on the simulated cluster. The comparison
    covers waiting times by queue, utilisation, evictions and node-hours. It reaches no cluster and
    writes nothing.
    """
    from berth.cli.configuration import naming_prefix, overridden
    from berth.config.text import read_documents
    from berth.explain.comparing import side_by_side
    from berth.explain.wording import duration
    from berth.hindsight.whatif import Supposition, compare

    documents = [] if config_path is None else list(read_documents(config_path))
    other = Supposition(
        partial(overridden, documents), _nodes(add_nodes), [*map(_copies, copy_node)], remove_node
    )
    comparison = ask(
        where.locate(naming_prefix(documents), directory),
        lambda log, span, progress: compare(
            log, span, since and since.resolve(*span), until and until.resolve(*span), other, progress
        ),
    )
    if output == "json":
        echo_json(comparison)
        return
    verdict = "equal" if comparison.equal else "different"
    ending = f"Over {duration(1000 * comparison.seconds)}, the two worlds are {verdict}."
    click.echo(
        "\n".join([*side_by_side(comparison.recorded, comparison.whatif), "", ending, *comparison.notes])
    )


def _nodes(paths: tuple[str, ...]) -> list["Node"]:
    from berth.model.events import NodeSeen
    from berth.simulation.inputs import read_inputs

    events = read_inputs(paths).events if paths else []
    nodes = [event.node for event in events if isinstance(event, NodeSeen)]
    if len(nodes) < len(events) or (paths and not nodes):
        raise InputError(f"{', '.join(paths)}: --add-nodes takes Node manifests, and nothing else")
    return nodes


def _copies(text: str) -> tuple[str, int]:
    name, has_count, count = text.partition("=")
    if has_count and not (
        count.isascii() and count.isdigit() and len(count) < 9 and int(count) <= MAX_COPIES
    ):
        raise click.BadParameter(
            f"write NAME=COUNT, with a count of up to {MAX_COPIES}", param_hint="--copy-node"
        )
    return name, int(count or 1)
