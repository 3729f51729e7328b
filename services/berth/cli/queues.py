"""`berth queues`: use against guarantee and maximum."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from berth.cli.log_access import ask
from berth.cli.moments import Moment, at_option
from berth.cli.options import LogChoice, config_option, directory_argument, log_options, output_option
from berth.cli.output import echo_json

if TYPE_CHECKING:
    from berth.explain.queues import QueueUse

_HEADER = ("QUEUE", "APPS", "WAITING", "RESOURCE", "USED", "GUARANTEED", "MAX", "PENDING", "")


@click.command()
@directory_argument
@log_options
@config_option
@at_option
@output_option
def queues(
    directory: str | None, where: LogChoice, config_path: str | None, at: Moment | None, output: str
) -> None:
    """Show each queue's use against its guarantee and maximum.

    APPS counts running applications, WAITING pods without a node, and PENDING what those ask for. The
    queues are those that the log records; --config only gives the topic prefix.
    """
    from berth.explain.wording import table
    from berth.hindsight.inquiry import ask_queues

    uses = ask(
        where.locate_by(config_path, directory),
        lambda log, span, progress: ask_queues(log, at and at.resolve(*span), progress),
    )
    if output == "json":
        echo_json({"queues": uses})
    elif uses:
        rows = [row for use in uses for row in _rows(use)]
        click.echo("\n".join(table([_HEADER, *rows], right=(1, 2, 4, 5, 6, 7))))
    else:
        click.echo("No queues are configured, so no pod is held by a limit.")


def _rows(use: "QueueUse") -> Iterator[list[str]]:
    from berth.explain.wording import quantity
    from berth.model.quantities import PODS, in_usual_order

    limit = f"/{use.max_applications}" if use.max_applications else ""
    opening = [use.queue, f"{use.applications}{limit}", str(use.pending_pods)]
    limited = {**use.guaranteed, **use.max}
    resources = [
        r for r in in_usual_order({**use.used, **use.pending, **limited}) if r != PODS or r in limited
    ]
    if not resources:
        yield [*opening, "-", "-", "-", "-", "-", ""]
    for resource in resources:
        used = use.used.get(resource, 0)
        others = (use.guaranteed, use.max, use.pending)
        figures = [
            quantity(resource, amounts[resource]) if resource in amounts else "-" for amounts in others
        ]
        yield [*opening, resource, quantity(resource, used), *figures, _remark(use, resource, used)]
        opening = ["", "", ""]


def _remark(use: "QueueUse", resource: str, used: int) -> str:
    if resource in use.max and used >= use.max[resource]:
        return "at its maximum" if used == use.max[resource] else "over its maximum"
    if resource not in use.guaranteed:
        return ""
    if used > use.guaranteed[resource]:
        return "borrowing"
    return "below its guarantee" if used < use.guaranteed[resource] and resource in use.pending else ""
