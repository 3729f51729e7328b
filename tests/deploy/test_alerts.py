from pathlib import Path

from tests.support.chart import CHART, tool


def test_the_rules_are_valid():
    assert "SUCCESS" in tool("promtool", "check", "rules", CHART / "alerts.yaml")


def test_faults_fire_and_health_does_not():
    assert "SUCCESS" in tool("promtool", "test", "rules", Path(__file__).with_name("alert_cases.yaml"))
