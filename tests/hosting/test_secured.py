"""Services on a broker with TLS, SCRAM and the ACLs that docs/kafka.md lists, through an outage."""

import asyncio
import dataclasses
import re
from functools import partial
from itertools import product

import pytest

from berth.bus.connect import Location, Security, open_log
from berth.bus.kafka.endpoint import DeniedError
from berth.bus.replay import Replay, Tally
from berth.bus.topics import EVENTS, commands_topic
from berth.bus.trimming import plan_trim
from berth.config.loading import load_config
from berth.config.text import Document
from berth.hosting.host import Host, Plan
from berth.hosting.logs import configure_logging
from berth.localstack import kafka as local
from berth.model.errors import UnavailableError
from tests.support.acls import RESOURCES, allow
from tests.support.live_manifests import node, pod
from tests.support.logs import PATIENCE_SECONDS
from tests.support.places import REPOSITORY
from tests.support.toy_decider import pod_seen
from tests.support.waiting import eventually

pytestmark = pytest.mark.real
patiently = partial(eventually, seconds=PATIENCE_SECONDS)

SERVICES = ("source", "sink", "scheduler", "autoscaler", "evictor")
PASSWORDS = {user: f"hunter2-{user}" for user in (*SERVICES, "console", "operator")}


def documented_acls():
    text = (REPOSITORY / "docs" / "kafka.md").read_text()
    for row in re.findall(rf"^\| (.+ \| (?:{'|'.join(RESOURCES)}) \| .+) \|$", text, re.MULTILINE):
        users, (resource,), names, operations = (
            cell.replace("`", "").split(", ") for cell in row.split(" | ")
        )
        for user, name, operation in product(users, names, operations):
            yield user, resource, "berth." + name.replace("NAME", user), operation


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with local.Kafka(tmp_path_factory.mktemp("secured"), security=local.Security(PASSWORDS)) as started:
        allow(started, documented_acls())
        yield started


def as_user(broker, user, **changes):
    security = Security(ca_file=str(broker.ca_file), username=user, password=PASSWORDS[user])
    return Location(kafka=broker.secure_address, security=dataclasses.replace(security, **changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"password": "hunter2-wrong"}, "invalid credentials"),
        ({"ca_file": None, "tls": True}, "certificate verify failed"),
        ({"ca_file": None}, "whether it wants TLS or SASL"),
        ({"username": None}, "whether it wants TLS or SASL"),
    ],
    ids=["password", "authority", "no TLS", "no SASL"],
)
async def test_a_wrong_setting_is_named(broker, changes, message):
    with pytest.raises(UnavailableError, match=message) as raised:
        async with open_log(as_user(broker, "console", **changes)):
            pass
    assert "hunter2" not in str(raised.value)


async def test_each_service_works_with_its_own_acls_and_rides_out_a_broker_restart(broker, api, capsys):
    async def bind(name):
        api.create(pod(name))
        await patiently(
            lambda: any(task.done() for task in running) or api.get("Pod", name)["spec"].get("nodeName")
        )
        assert [task.result() for task in running if task.done()] == []

    configure_logging("json", "debug")
    config = load_config(None, [Document({"eviction": {"hard": {"memory.available": "1Mi"}}}, "test", 1)])
    stop = asyncio.Event()
    plans = [Plan((name,), config, as_user(broker, name), str(api.kubeconfig)) for name in SERVICES]
    hosts = [Host(plan, stop) for plan in plans]
    running = [asyncio.create_task(host.run()) for host in hosts]
    try:
        api.create(node("n"))
        await bind("before")
        await patiently(lambda: not any(host.troubles() for host in hosts))
        broker.kill()
        await patiently(lambda: all(host.troubles() for host in hosts))
        await asyncio.to_thread(broker.start)
        await bind("after")
        await patiently(lambda: not any(host.troubles() for host in hosts))
    finally:
        stop.set()
        await asyncio.gather(*running)

    logged = capsys.readouterr().err
    assert "not ready" in logged
    assert "hunter2" not in logged + repr(plans)
    async with open_log(as_user(broker, "console")) as log:
        tally = Tally()
        assert [each async for each in Replay().differences(log, "scheduler", tally)] == []
        assert tally.decisions >= 2
    for user, topic in (("scheduler", EVENTS), ("source", commands_topic("scheduler"))):
        async with open_log(as_user(broker, user), writes=True) as log:
            with pytest.raises(DeniedError, match="ACLs"):
                await log.append(topic, [pod_seen("forged")])
    async with open_log(as_user(broker, "operator"), writes=True) as log:
        assert await plan_trim(log, 0)
        await log.trim(EVENTS, 1)
        await log.reset()
