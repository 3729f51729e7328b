"""Source, scheduler and sink as three processes on real Kafka and a real API server."""

import asyncio
import random

from aiokafka import AIOKafkaProducer

from berth.bus.connect import Location, open_log
from berth.bus.topics import DEAD_LETTERS
from berth.localstack.ports import free_port
from tests.support.end_state import end_state_faults, faults_among
from tests.support.live_manifests import node, pod
from tests.support.probes import metrics
from tests.support.waiting import wait_until

SPINE = ("source", "scheduler", "sink")


def bound(api):
    return {
        item["metadata"]["name"]: item["spec"]["nodeName"]
        for item in api.list("Pod")
        if "nodeName" in item["spec"]
    }


def is_marked(item):
    return any(condition["type"] == "PodScheduled" for condition in item["status"].get("conditions", ()))


def settle(api):
    wait_until(lambda: all(map(is_marked, api.list("Pod"))), "every pod to be bound or marked", interval=0.5)
    wait_until(lambda: not end_state_faults(api), "the end state to be right", interval=0.5)


def assert_replays(services, seed):
    replay = services.cli("replay", env={"PYTHONHASHSEED": seed})
    assert replay.returncode == 0, replay.stdout + replay.stderr


def crowd(count):
    """More than the nodes below can hold."""
    sizes = random.Random(1)
    selectors = [{}, {}, {"disk": "ssd"}]
    return [
        pod(
            f"p{index}",
            cpu=f"{sizes.choice([100, 250, 700])}m",
            memory="200Mi",
            nodeSelector=sizes.choice(selectors),
        )
        for index in range(count)
    ]


def test_the_checker_sees_overcommitment_misplacement_and_a_pod_left_pending():
    nodes = [node("a", cpu="1"), node("b", cpu="1"), node("c", cpu="9", unschedulable=True)]
    pods = [pod("x", cpu="2", nodeName="a", nodeSelector={"k": "v"}), pod("y", cpu="1"), pod("z", cpu="3")]
    assert faults_among(nodes, pods) == [
        "a is overcommitted: cpu 2000 of 1000",
        "default/x is on a, which it does not select",
        "default/y is pending but fits on b",
    ]


def test_each_service_is_killed_in_mid_run_and_the_end_state_and_replay_are_right(api, services):
    api.create_all([node(f"n{index}", labels={"disk": "ssd"} if index < 4 else {}) for index in range(20)])
    pods = crowd(300)
    api.create_all(pods[:75])
    running = services.configure(api.kubeconfig, {"sink": {"qps": 60}}).start_each(*SPINE)
    wait_until(lambda: bound(api), "the first bind")
    for wave, name in enumerate(SPINE, start=1):
        before = len(bound(api))
        api.create_all(pods[75 * wave : 75 * wave + 60])
        wait_until(lambda before=before: len(bound(api)) > before, "binds to be under way")
        running[name].kill()
        # Whatever is down misses a deletion, a pod replaced under its name, and new pods.
        deleted, replaced = sorted(bound(api))[:2]
        api.delete("Pod", deleted)
        api.delete("Pod", replaced)
        api.create_all([pod(replaced, cpu="300m"), *pods[75 * wave + 60 : 75 * wave + 75]])
        running[name] = services.start(name)
        wait_until(lambda name=name: '"ready"' in running[name].log_text(), f"the {name} to be back")
    settle(api)
    assert 150 < len(bound(api)) < 297
    assert all(process.alive and "Traceback" not in process.log_text() for process in running.values())
    for seed in ("1", "2"):
        assert_replays(services, seed)


def test_rubbish_in_the_log_is_set_aside_and_a_standby_sink_takes_over_from_a_paused_one(
    api, services, kafka
):
    api.create(node("n1"))
    port = free_port()
    services.configure(api.kubeconfig).start("source")
    services.start("scheduler", args=("--health-listen", f"127.0.0.1:{port}"))
    leader = services.start("sink")
    api.create(pod("before"))
    wait_until(lambda: "before" in bound(api), "the first bind")
    standby = services.start("sink")

    async def write_rubbish():
        async with AIOKafkaProducer(bootstrap_servers=kafka.address) as producer:
            return (await producer.send_and_wait(f"{services.topic_prefix}.events", b"not Avro")).offset

    async def dead_letters():
        async with open_log(Location(kafka=kafka.address, prefix=services.topic_prefix)) as log:
            reader = log.reader(DEAD_LETTERS, 0)
            entries = await reader.read(30)
            await reader.close()
        return [entry.record for entry in entries]

    offset = asyncio.run(write_rubbish())
    wait_until(lambda: "standing by" in standby.log_text(), "the standby")
    leader.pause()
    api.create(pod("after"))
    wait_until(lambda: "after" in bound(api), "a bind by the standby")
    leader.resume()
    wait_until(lambda: "standing by" in leader.log_text().split('"ready"')[-1], "the old leader to stand by")

    (letter,) = asyncio.run(dead_letters())
    assert letter.offset == offset and letter.cause
    assert [line[-4:] for line in metrics(port) if line.startswith("berth_dead_letters_total")] == [" 1.0"]
    standby.stop()
    assert standby.exit_status == 0
    api.create(pod("last"))
    wait_until(lambda: "last" in bound(api), "a bind after the hand-over")
