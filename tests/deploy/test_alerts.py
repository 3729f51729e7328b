import shutil
import subprocess
from pathlib import Path

import pytest
import urllib3
import yaml

from berth.localstack.ports import LOOPBACK, free_port
from berth.localstack.process import Process
from berth.localstack.tools import conda_tool
from tests.support.chart import CHART
from tests.support.probes import answers_ok

RULES = CHART / "alerts.yaml"


def test_prometheus_loads_every_rule(tmp_path):
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump({"rule_files": [str(RULES)]}))
    address = f"{LOOPBACK}:{free_port()}"
    flags = (f"--config.file={tmp_path / 'prometheus.yaml'}", f"--storage.tsdb.path={tmp_path / 'data'}")
    server = Process(
        "prometheus", [conda_tool("prometheus"), f"--web.listen-address={address}", *flags], tmp_path
    )
    try:
        server.start().wait_ready(lambda: answers_ok(f"http://{address}/-/ready"))
        (loaded,) = urllib3.request("GET", f"http://{address}/api/v1/rules").json()["data"]["groups"]
    finally:
        server.kill()

    (written,) = yaml.safe_load(RULES.read_text())["groups"]
    assert [rule["name"] for rule in loaded["rules"]] == [rule["alert"] for rule in written["rules"]]


@pytest.mark.skipif(
    not shutil.which("promtool"), reason="needs promtool, which conda-forge's prometheus lacks"
)
@pytest.mark.parametrize(
    ("verb", "file"), [("check", RULES), ("test", Path(__file__).with_name("alert_cases.yaml"))]
)
def test_promtool_accepts_the_rules_and_sees_only_faults_fire(verb, file):
    done = subprocess.run(["promtool", verb, "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
