"""The real kube-scheduler, with its defaults but for the API rate limit and leader election."""

import json
from pathlib import Path
from typing import Any

from berth.localstack.process import Process
from berth.localstack.tools import conda_tool

QPS = 5000


def kube_scheduler(directory: Path, kubeconfig: Path, **settings: Any) -> Process:
    """Not yet started. `settings` are keys of its configuration file."""
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": QPS, "burst": QPS},
        "leaderElection": {"leaderElect": False},
        **settings,
    }
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "kube-scheduler.json"
    path.write_text(json.dumps(configuration))
    command = [conda_tool("kube-scheduler"), f"--config={path}", "--secure-port=0"]
    return Process("kube-scheduler", command, directory)
