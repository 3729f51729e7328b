"""Each released version, installed from the repository's own history with its own dependencies."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.places import REPOSITORY

COMMITS = {1: "0642c0e"}


class Release(NamedTuple):
    format: int
    checkout: Path
    python: Path

    @property
    def command(self):
        return (self.python, "-m", "berth")

    def run(self, *args, stdin=None):
        done = subprocess.run([self.python, *args], input=stdin, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="session", params=COMMITS)
def release(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    checkout, environment = directory / "checkout", directory / "environment"
    checkout.mkdir()
    # A shallow clone lacks the commit: `git fetch --unshallow` brings it.
    archive = subprocess.check_output(["git", "archive", COMMITS[request.param]], cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
    uv, python = os.environ.get("UV", "uv"), environment / "bin" / "python"
    subprocess.run([uv, "venv", "--quiet", environment], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", python, checkout], check=True)
    return Release(request.param, checkout, python)
