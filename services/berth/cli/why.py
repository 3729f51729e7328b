"""`berth why`: explains one pod."""

from functools import partial

import click

from berth.cli.log_access import ask
from berth.cli.moments import Moment, at_option
from berth.cli.options import LogChoice, config_option, log_options, output_option
from berth.cli.output import echo_json, styled
from berth.model.times import format_time

_A_DAY_MS = 86_400_000


@click.command()
@click.argument("pod")
@log_options
@config_option
@at_option
@output_option
def why(pod: str, where: LogChoice, config_path: str | None, at: Moment | None, output: str) -> None:
    """Explain why a pod waits, got its node, or was evicted.

    POD is NAMESPACE/NAME, a UID, or a name that only one namespace has. The pod may be long gone. Of
    several pods of one name, the latest is meant. All details are worked out from the log, under the
    configuration that it records; --config only gives the topic prefix.
    """
    from berth.explain.telling import sections
    from berth.hindsight.inquiry import ask_why

    answer = ask(
        where.locate_by(config_path),
        lambda log, span, progress: ask_why(log, pod, span.first_ms, at and at.resolve(*span), progress),
    )
    if output == "json":
        echo_json(answer)
        return
    for index, (heading, lines) in enumerate(sections(answer, partial(_clock, answer.start_ms))):
        click.echo("\n" * bool(index) + "\n  ".join([styled(heading, bold=True), *lines]))


def _clock(start_ms: int, seconds: float) -> str:
    """A simulation whose input has no dates starts in 1970."""
    if start_ms < 365 * _A_DAY_MS:
        return f"{seconds:.3f}".rstrip("0").rstrip(".") + " s"
    return format_time(start_ms + round(seconds * 1000), "milliseconds")
