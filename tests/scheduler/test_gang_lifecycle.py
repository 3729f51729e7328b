import json
import re

import pytest

from berth.model import keys
from berth.scheduler.gangs.lifecycle import TRANSITIONS
from tests.scheduler.stories import bind_times, binds, gang, of_type, reports
from tests.support.manifests import node, pod, write_documents
from tests.support.offline import berth, simulate
from tests.support.places import REPOSITORY


def test_the_diagram_in_the_docs_is_the_table_of_transitions():
    page = (REPOSITORY / "docs/architecture.md").read_text()
    drawn = set(re.findall(r"^    (\S+) --> (\S+): (.+)$", page, re.MULTILINE))
    assert drawn == {(old or "[*]", new or "[*]", why.value) for (old, why), new in TRANSITIONS.items()}


@pytest.mark.parametrize(
    ("annotation", "text", "hint"),
    [
        (keys.PARAMETERS, "gangSchedulingStyl=Hard", "did you mean gangSchedulingStyle"),
        (keys.PARAMETERS, "gangSchedulingStyle=hard", "neither Hard nor Soft"),
        (keys.PARAMETERS, "gangSchedulingStyle=Hard,placeholderTimeoutInSeconds=5", "spaces part"),
        (keys.PARAMETERS, "placeholderTimeoutInSeconds=5m", "not whole seconds"),
        (keys.DISRUPTION, "gnag", "neither gang nor pod"),
    ],
)
def test_a_typo_in_a_gangs_parameters_gets_one_warning(tmp_path, annotation, text, hint):
    members = gang("a", 2)
    for each in members:
        each["metadata"]["annotations"][annotation] = text
    result = berth("simulate", write_documents(tmp_path / "input.yaml", node("n"), *members), "-o", "json")
    assert result.stderr.count(hint) == 1
    assert set(binds(map(json.loads, result.stdout.splitlines()))) == {"a0", "a1"}


def test_a_gang_that_can_never_run_delays_nobody_and_still_times_out(tmp_path):
    commands = simulate(tmp_path, node("n"), *gang("a", 3), pod("small", "4"))
    assert bind_times(commands) == {"small": 0}
    assert "can never run" in reports(commands)["a0"]["message"]
    assert [command["at"] for command in of_type(commands, "FailPod")] == [60] * 3
