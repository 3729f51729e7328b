"""Real servers, started once for each test process. One that cannot start fails its tests: nothing skips."""

import os
import uuid

import pytest

from berth.bus.archive import Exported
from berth.bus.schemagen import schema_of
from berth.localstack.cluster import ControlPlane
from berth.localstack.kafka import Kafka
from tests.support.docker_kafka import docker_kafka
from tests.support.services import Services
from tests.support.wiping import Wiper

REAL_FIXTURES = {"kafka", "control_plane", "full_control_plane"}
LOG_LINES_SHOWN = 40

# This parses source once. Python 3.11 fails a parse during which a collected future logs its traceback.
schema_of(Exported)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if REAL_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.real)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    services = getattr(item, "funcargs", {}).get("services")
    if report.failed and isinstance(services, Services):
        for process in services.processes:
            tail = "\n".join(process.log_text().splitlines()[-LOG_LINES_SHOWN:])
            report.sections.append((f"{process.log_path} (exit status {process.exit_status})", tail))
    return report


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    in_docker = os.environ.get("BERTH_TEST_DOCKER") == "1"
    with docker_kafka() if in_docker else Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture
def topic_prefix():
    return f"test-{uuid.uuid4().hex[:10]}"


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture(scope="session")
def full_control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster"), controllers=True, kubelets=True) as plane:
        yield plane


@pytest.fixture
def api(control_plane):
    """An API server on which nothing happens by itself."""
    wiper = Wiper(control_plane.api)
    yield control_plane.api
    wiper.wipe()


@pytest.fixture
def cluster(full_control_plane):
    """An API server with controllers and simulated kubelets, but no scheduler and no nodes."""
    wiper = Wiper(full_control_plane.api)
    yield full_control_plane.api
    wiper.wipe()


@pytest.fixture
def services(request, tmp_path, kafka, topic_prefix):
    # Set up after the cluster, so that the services are gone before it is wiped.
    for name in {"api", "cluster"}.intersection(request.fixturenames):
        request.getfixturevalue(name)
    running = Services(tmp_path / "services", kafka.address, topic_prefix)
    yield running
    running.kill_all()
