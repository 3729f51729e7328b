"""docker-compose.yml without Docker: as Compose reads it, and with its commands run natively."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest

from berth.localstack.api import Api
from berth.localstack.kafka import KAFKA_VERSION, Kafka
from berth.localstack.ports import LOOPBACK, accepts_connections, free_port
from berth.localstack.process import Process
from tests.support.chart import tool
from tests.support.live_manifests import pod
from tests.support.places import BERTH, REPOSITORY
from tests.support.waiting import wait_until


def compose_services(**variables):
    env = {"PATH": os.environ["PATH"], **{name: str(value) for name, value in variables.items()}}
    arguments = ("-f", REPOSITORY / "docker-compose.yml", "config", "--format=json")
    return json.loads(tool("docker-compose", *arguments, env=env))["services"]


def test_ports_are_published_on_loopback_only():
    services = compose_services()
    ports = [
        (port["host_ip"], port["target"]) for each in services.values() for port in each.get("ports", ())
    ]
    assert ports == [(LOOPBACK, 9092), (LOOPBACK, 6443), (LOOPBACK, 8080)]
    assert services["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


def test_every_container_comes_back_and_none_takes_the_network_with_it():
    services = compose_services()
    assert {each.get("restart") for each in services.values()} == {"unless-stopped"}
    assert "pause" in services.pop("network")["image"]
    assert {each["network_mode"] for each in services.values()} == {"service:network"}


@pytest.mark.real
def test_its_commands_and_environment_bind_a_pod(tmp_path):
    ports = {f"{name}_PORT": free_port() for name in ("KAFKA", "CONTROLLER", "API", "CONSOLE")}
    services = compose_services(
        CONTAINER_ADDRESS=LOOPBACK,
        STACK_DIR=tmp_path,
        KAFKA_DATA=tmp_path / "kafka-data",
        CONFIG_FILE=REPOSITORY / "deploy" / "compose-config.yaml",
        **ports,
    )
    del services["network"]
    # The image turns KAFKA_SOME_NAME into the property some.name.
    variables = services.pop("kafka")["environment"]
    properties = {
        key.removeprefix("KAFKA_").lower().replace("_", "."): value for key, value in variables.items()
    }

    with ExitStack() as running:

        def start(name):
            process = Process(
                name, [*BERTH, *services[name]["command"]], tmp_path, services[name].get("environment")
            )
            running.callback(process.stop)
            return process.start()

        cluster = start("cluster")
        running.enter_context(Kafka(tmp_path, port=ports["KAFKA_PORT"], defaults={}, properties=properties))
        cluster.wait_ready(lambda: subprocess.call(services["cluster"]["healthcheck"]["test"][1:]) == 0)
        processes = {name: start(name) for name in services if name != "cluster"}

        api = Api(tmp_path / "berth-stack" / "kubeconfig")
        api.create(pod("web", scheduler="default-scheduler"))
        processes["console"].wait_ready(lambda: accepts_connections(ports["CONSOLE_PORT"]))
        wait_until(lambda: api.get("Pod", "web")["status"]["phase"] == "Running", "the pod to run")
        assert {name: process.log_text() for name, process in processes.items() if not process.alive} == {}

    assert not accepts_connections(ports["API_PORT"])
