"""Runs the checks of `berth doctor` that the named services call for."""

from collections.abc import AsyncIterator, Sequence

import click

from berth.bus.topics import SINK
from berth.cli.checks.cluster import check_cluster
from berth.cli.checks.finding import FAILED, OK, WARNING, Finding
from berth.cli.checks.holdups import check_holdups
from berth.cli.checks.log import check_log
from berth.cli.options import LogChoice
from berth.config.loading import load_config
from berth.config.settings import Config
from berth.config.validation import config_warnings
from berth.kube.permissions import needed
from berth.model.errors import BerthError
from berth.model.rounds import SCHEDULER


async def diagnose(
    services: Sequence[str],
    where: LogChoice,
    kubeconfig: str | None,
    context: str | None,
    config_path: str | None,
) -> list[Finding]:
    config, findings = _check_config(config_path)
    if set(services) != {"admission"}:
        findings += await _gather("log", check_log(where, config, SINK in services))
    if SCHEDULER in services and all(finding.status != FAILED for finding in findings):
        findings += [finding async for finding in check_holdups(where, config)]
    if any(needed(service, config) for service in services):
        findings += await _gather("cluster", check_cluster(services, kubeconfig, context, config))
    return findings


async def _gather(check: str, checks: AsyncIterator[Finding]) -> list[Finding]:
    """A failure ends its own series of checks, and no other."""
    findings = []
    try:
        async for finding in checks:
            findings.append(finding)
    except (BerthError, click.UsageError) as error:
        findings.append(Finding(check, FAILED, str(error)))
    return findings


def _check_config(path: str | None) -> tuple[Config, list[Finding]]:
    try:
        config = load_config(path)
    except BerthError as error:
        return Config(), [
            Finding("configuration", FAILED, str(error), "The other checks assume the defaults.")
        ]
    detail = f"{path or 'the defaults'}; schedules pods that name {', '.join(config.scheduler_names)}"
    warnings = [Finding("configuration", WARNING, warning) for warning in config_warnings(config)]
    return config, [Finding("configuration", OK, detail), *warnings]
