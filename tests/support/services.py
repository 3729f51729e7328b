"""Berth's services as processes, on a real broker."""

import os
import subprocess

import yaml

from berth.localstack.process import Process
from tests.support.places import BERTH


class Services:
    """`berth run` processes that share a broker, a topic prefix and a configuration."""

    def __init__(self, directory, kafka_address, topic_prefix):
        self.directory = directory
        self.topic_prefix = topic_prefix
        self.config_path = directory / "config.yaml"
        # Naming a kubeconfig from the start keeps a test away from the developer's own cluster.
        self.env = {
            "BERTH_KAFKA": kafka_address,
            "BERTH_CONFIG": str(self.config_path),
            "KUBECONFIG": str(directory / "no-kubeconfig"),
        }
        self.processes = []
        directory.mkdir(parents=True, exist_ok=True)
        self.configure()

    def configure(self, kubeconfig=None, config=None):
        if kubeconfig:
            self.env["KUBECONFIG"] = str(kubeconfig)
        if config is not None or not self.config_path.exists():
            self.config_path.write_text(yaml.safe_dump({"topicPrefix": self.topic_prefix, **(config or {})}))
        return self

    def start(self, *names, args=(), env=None, name=None, command=BERTH):
        name = name or f"{'-'.join(names) or 'berth'}-{len(self.processes)}"
        process = Process(name, [*command, "run", *names, *args], self.directory, self.env | (env or {}))
        self.processes.append(process)
        return process.start()

    def start_each(self, *names):
        return {name: self.start(name) for name in names}

    def cli(self, *args, env=None, stdin=None):
        env = os.environ | self.env | (env or {})
        command = [*BERTH, *map(str, args)]
        return subprocess.run(command, env=env, input=stdin, capture_output=True, text=True, timeout=300)

    def kill_all(self):
        for process in self.processes:
            process.kill()
