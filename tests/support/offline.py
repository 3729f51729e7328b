"""Runs the offline commands in this process."""

import json

from click.testing import CliRunner

from berth.cli.main import berth as command
from tests.support.manifests import write_documents


def berth(*arguments, status=0):
    """Fails the test unless the command exits with `status`."""
    result = CliRunner().invoke(command, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def simulate(directory, *documents, options=(), status=0):
    """The commands that `berth simulate` prints for these documents."""
    path = write_documents(directory / "input.yaml", *documents)
    result = berth("simulate", path, "--output", "json", *options, status=status)
    return [json.loads(line) for line in result.stdout.splitlines()]
