"""Berth's services as separate processes on one broker."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any

from benchmarks.harness.peer import QPS
from benchmarks.harness.workloads import SCHEDULER_NAME
from berth.localstack.process import Process

SPINE = ("source", "scheduler", "sink")


class Deployment:
    def __init__(self, directory: Path, kafka: str, kubeconfig: Path, **settings: Any) -> None:
        self.directory = directory
        self.kafka = kafka
        self.program = "berth"
        self.prefix = f"bench-{uuid.uuid4().hex[:10]}"
        config = {
            "topicPrefix": self.prefix,
            "schedulerNames": [SCHEDULER_NAME],
            "sink": {"qps": QPS},
            **settings,
        }
        path = directory / "berth.json"
        directory.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(config))
        self.env = {"BERTH_KAFKA": kafka, "BERTH_CONFIG": str(path), "KUBECONFIG": str(kubeconfig)}

    def process(self, service: str, *flags: str, name: str = "") -> Process:
        """Not yet started."""
        return Process(
            name or service,
            [sys.executable, "-m", self.program, "run", service, *flags],
            self.directory,
            self.env,
        )

    def replay(self, *arguments: str, hash_seed: str = "random") -> subprocess.CompletedProcess[str]:
        env = os.environ | self.env | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(
            [sys.executable, "-m", self.program, "replay", *arguments],
            env=env,
            capture_output=True,
            text=True,
        )
