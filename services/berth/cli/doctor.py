"""`berth doctor`: says what would keep Berth from working, and how to mend it."""

import click

from berth.cli.options import LogChoice, cluster_options, config_option, log_options, output_option
from berth.cli.output import echo_json, styled
from berth.cli.run import SERVICES

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.argument("services", nargs=-1, type=click.Choice(SERVICES), metavar="[SERVICE]...")
@log_options
@cluster_options
@config_option
@output_option
def doctor(
    services: tuple[str, ...],
    where: LogChoice,
    kubeconfig: str | None,
    kube_context: str | None,
    config_path: str | None,
    output: str,
) -> None:
    """Check the configuration, the log, the cluster and permissions.

    It takes the options of `berth run` and changes nothing. Name services to check only what they need,
    as when each has its own account. Exit status 1 means that a check failed.
    """
    import asyncio

    from berth.cli.checks.finding import FAILED
    from berth.cli.diagnosis import diagnose

    # As with `berth run`, the webhook counts only when it is named.
    chosen = services or tuple(service for service in SERVICES if service != "admission")
    findings = asyncio.run(diagnose(chosen, where, kubeconfig, kube_context, config_path))
    healthy = all(finding.status != FAILED for finding in findings)
    if output == "json":
        echo_json({"ok": healthy, "checks": findings})
    else:
        for finding in findings:
            status = styled(f"{finding.status:8}", colour=_COLOURS[finding.status])
            click.echo(f"{status}{finding.check}: {finding.detail}")
            if finding.fix:
                click.echo(f"{'':8}{finding.fix}")
    if not healthy:
        raise click.exceptions.Exit(1)
