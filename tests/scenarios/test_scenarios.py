"""Small stories with their expected outcomes, which are model-labelled."""

from pathlib import Path

import pytest

from tests.support.offline import berth


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.rglob("*.yaml")), ids=lambda path: path.stem)
def test_scenario_meets_its_expectations_and_replays(path, tmp_path):
    assert "Every expectation holds" in berth("simulate", path, "--log", tmp_path).stdout
    berth("replay", tmp_path)
