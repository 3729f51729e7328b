"""Berth on three real brokers, of which one falls silent with its connections open, or is down."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from benchmarks.failover import STOCK_BROKER
from benchmarks.harness.roles import ROLES, holders, in_sync
from berth.bus.connect import Location, open_log
from berth.bus.records import Barrier
from berth.bus.topics import EVENTS, commands_topic
from berth.localstack.kafka import Kafka, KafkaCluster, Quorum
from berth.localstack.ports import free_port
from tests.support.live_manifests import node, pod
from tests.support.logs import records_of
from tests.support.services import Services
from tests.support.topics import admin_of, create_topic, delete_topic, diagnosis
from tests.support.toy_decider import pod_seen
from tests.support.waiting import wait_until

pytestmark = pytest.mark.real
SPINE = ("source", "scheduler", "sink")
OFFSETS_SETTINGS = {"cleanup.policy": "compact", "min.insync.replicas": "2"}


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with KafkaCluster(tmp_path_factory.mktemp("three"), properties=STOCK_BROKER) as cluster:
        yield cluster


@pytest.fixture
def services(request, brokers, tmp_path, topic_prefix):
    if "api" in request.fixturenames:
        request.getfixturevalue("api")
    wait_until(lambda: in_sync(brokers), "all three brokers")
    running = Services(tmp_path, brokers.address, topic_prefix)
    yield running
    running.kill_all()


@pytest.fixture
def bind(api, services):
    """Makes a pod and waits for its bind."""
    services.configure(api.kubeconfig)
    api.create(node("n", cpu="1000", resources={"pods": "5000"}))
    numbers = count()

    def one_more():
        name = f"pod-{next(numbers)}"
        api.create(pod(name))
        wait_until(lambda: api.get("Pod", name)["spec"].get("nodeName"), f"{name}'s bind", interval=0.02)

    return one_more


@contextmanager
def silent(broker, what):
    broker.process.pause()
    began = time.monotonic()
    try:
        yield
        print(f"{what} silent: binding again after {time.monotonic() - began:.1f} s")
    finally:
        broker.process.resume()


def assert_sound(services):
    assert [process.name for process in services.processes if "Traceback" in process.log_text()] == []
    assert services.cli("replay").returncode == 0


async def test_doctor_names_each_way_in_which_one_broker_could_take_records_with_it(brokers, services):
    prefix, address = services.topic_prefix, brokers.address
    # The first release made its topics like these two.
    create_topic(address, f"{prefix}.events", 3)
    create_topic(address, f"{prefix}.dead-letters", 1)
    unclean = {"min.insync.replicas": "2", "unclean.leader.election.enable": "true"}
    create_topic(address, f"{prefix}.chunks.scheduler", 3, **unclean)
    async with open_log(Location(kafka=address, prefix=prefix), writes=True) as log:
        await (await log.fence("scheduler")).close()
        await log.append(EVENTS, [pod_seen("a")])

    few_in_sync, one_replica, unclean = diagnosis(services, "durability")
    assert few_in_sync.startswith(f"warning {prefix}.events, __consumer_offsets: min.insync.replicas=1, so")
    assert few_in_sync.endswith("--add-config min.insync.replicas=2")
    assert one_replica.startswith(f"warning {prefix}.dead-letters: one replica") and "reassign" in one_replica
    assert unclean.startswith(f"warning {prefix}.chunks.scheduler: unclean.leader.election.enable=true")

    async with admin_of(address) as admin:
        mended = ConfigResource(ConfigResourceType.TOPIC, "__consumer_offsets", OFFSETS_SETTINGS)
        await admin.alter_configs([mended])
    async with open_log(Location(kafka=address, prefix=f"new-{prefix}"), writes=True):
        pass
    (verdict,) = diagnosis(services, "durability", "--topic-prefix", f"new-{prefix}")
    assert verdict.startswith("ok an acknowledged record outlives any one broker")


async def test_binds_go_on_past_a_silent_broker_and_new_topics_still_get_three_replicas(
    brokers, services, bind
):
    services.start()
    bind()
    # Without its controller, Kafka takes half a minute to make a topic. The long form waits for that.
    held = holders(brokers, services.topic_prefix)
    roles = {
        broker: [role for role in ROLES if held[role] is broker]
        for broker in brokers.brokers.values()
        if broker is not held["active controller"]
    }
    broker = max(roles, key=lambda broker: len(roles[broker]))
    others = [other.address for other in brokers.brokers.values() if other is not broker]
    with silent(broker, ", ".join(roles[broker])):
        bind()
        location = Location(kafka=",".join([broker.address, *others]), prefix=f"new-{services.topic_prefix}")
        async with open_log(location, writes=True) as log:
            await log.append(EVENTS, [pod_seen("a")])
            made = await log.broker.find(EVENTS)
            assert (made.replicas, made.in_sync) == (3, 2)
            assert await log.broker.settings(EVENTS, ["min.insync.replicas"]) == {"min.insync.replicas": "2"}
    assert all(process.alive for process in services.processes)
    assert_sound(services)


@pytest.mark.long
@pytest.mark.parametrize("role", ROLES)
def test_binds_go_on_whichever_broker_falls_silent_under_load(brokers, services, bind, role):
    def load():
        while not over:
            bind()

    services.start_each(*SPINE)
    bind()
    over = False
    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load) for _ in range(4)]
        try:
            time.sleep(2)
            with silent(holders(brokers, services.topic_prefix)[role], role):
                bind()
            wait_until(lambda: in_sync(brokers), "the broker to catch up")
            bind()
        finally:
            over = True
    assert [each.result() for each in loads] == [None] * 4
    assert all(process.alive for process in services.processes)
    assert_sound(services)


@pytest.mark.long
@pytest.mark.parametrize("role", ["first address", "group coordinator", "active controller"])
@pytest.mark.parametrize("log", ["new", "old"])
def test_services_start_while_a_broker_is_silent(brokers, services, bind, role, log):
    first = services.start()
    bind()
    broker = holders(brokers, services.topic_prefix)[role]
    first.stop()
    if log == "new":
        assert services.cli("log", "reset", "--yes").returncode == 0
    with silent(broker, f"{log} log, from the start, {role}"):
        started = services.start_each(*SPINE)
        bind()
    assert all(process.alive for process in started.values())
    assert_sound(services)


@pytest.mark.long
@pytest.mark.parametrize("strike", [Kafka.kill, Kafka.stop])
async def test_acknowledged_records_outlive_their_leader(brokers, services, strike):
    location = Location(kafka=brokers.address, prefix=services.topic_prefix)
    async with open_log(location, writes=True) as log:
        await log.append(EVENTS, [pod_seen("a")])
        leader = brokers.brokers[(await log.broker.find(EVENTS)).leader]
        strike(leader)
        try:
            await log.append(EVENTS, [pod_seen("b")])
            assert [seen.pod.uid for seen in await records_of(log, EVENTS)] == ["a", "b"]
            await (await log.fence("scheduler")).close()
            assert (await log.broker.find("snapshots.scheduler")).replicas == 3
            assert any("2 of 3 replicas in sync" in line for line in diagnosis(services, "durability"))
        finally:
            leader.start()


@pytest.mark.long
def test_a_new_events_topic_is_refused_though_it_has_outgrown_the_deleted_one(brokers, services, bind):
    first = services.start()
    bind()
    first.stop()
    name = f"{services.topic_prefix}.{EVENTS}"
    delete_topic(brokers.address, name)
    create_topic(brokers.address, name, 3)
    for _ in range(3):
        source = services.start("source")
        wait_until(lambda source=source: '"ready"' in source.log_text(), "a full list")
        source.stop()
    refused = services.cli("run", "scheduler")
    assert refused.returncode == 2 and f"the topic {name} has been deleted" in refused.stderr
    assert services.cli("log", "reset", "--yes").returncode == 0
    services.start()
    bind()
    assert_sound(services)


@pytest.mark.long
async def test_with_the_advised_timeout_a_commit_outlasts_a_leader_that_fell_silent_over_the_last_one(
    tmp_path,
):
    topic = commands_topic("scheduler")
    with KafkaCluster(tmp_path, properties={"request.timeout.ms": "15000"}) as cluster:
        for prefix in map(str, count()):
            async with open_log(Location(kafka=cluster.address, prefix=prefix), writes=True) as log:
                committer = await log.fence("scheduler")
                held = holders(cluster, prefix)
                if held["leader of commands"] is held["transaction coordinator"]:
                    continue
                # A commit is answered before its marker has reached the leader.
                await committer.commit({topic: [Barrier(service="first")]})
                with silent(held["leader of commands"], "a marker's destination"):
                    await committer.commit({topic: [Barrier(service="second")]})
                    assert [each.service for each in await records_of(log, topic)] == ["first", "second"]
                return


@pytest.mark.long
async def test_no_topic_is_made_on_the_first_broker_of_a_kafka_that_expects_more(tmp_path):
    expects_two = {"offsets.topic.replication.factor": "2"}
    quorum = Quorum((free_port(),))
    first = Kafka(tmp_path / "1", properties=expects_two, quorum=quorum)
    second = Kafka(tmp_path / "2", properties=expects_two, quorum=quorum)
    only_a_broker = f"node.id=2\nprocess.roles=broker\nlisteners=PLAINTEXT://{second.address}\n"
    with (tmp_path / "2" / "kafka.properties").open("a") as settings:
        settings.write(only_a_broker)
    services = Services(tmp_path / "services", first.address, "berth")
    try:
        first.launch()
        wait_until(lambda: diagnosis(services, "broker"), "the first broker")
        scheduler = services.start("scheduler")
        wait_until(
            lambda: "fewer brokers are up" in scheduler.log_text(), "the scheduler to say why it waits"
        )
        second.launch()
        wait_until(lambda: '"recovered"' in scheduler.log_text(), "the scheduler")
        async with open_log(Location(kafka=first.address)) as log:
            assert (await log.broker.find(EVENTS)).replicas == 2
    finally:
        services.kill_all()
        first.kill()
        second.kill()
