"""A released version beside this one: its Python names, its configuration, its example and its services."""

import itertools
import json
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition

from berth.bus.connect import Location, open_log
from berth.bus.topics import TOPICS
from berth.config.canonical import config_text
from berth.config.loading import load_config
from berth.localstack.blocking import run_coroutine
from berth.localstack.process import Process
from berth.model import keys
from tests.releases import signatures
from tests.support.end_state import end_state_faults
from tests.support.live_manifests import node, pod
from tests.support.offline import berth
from tests.support.places import BERTH, REPOSITORY
from tests.support.waiting import wait_until

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def takes_what_it_took(old, new):
    positional = [name for name, kind, _ in old if kind in POSITIONAL]
    required = {name for name, kind, needed in new if needed and not kind.startswith("VAR_")}
    return (
        [name for name, kind, _ in new if kind in POSITIONAL][: len(positional)] == positional
        and {name for name, _, _ in old} <= {name for name, _, _ in new}
        and required <= {name for name, _, needed in old if needed}
    )


def test_released_names_stay_where_they_were_and_take_the_arguments_that_they_took(release):
    lines = Path(__file__).with_name(f"names-{release.format}.txt").read_text().splitlines()
    names = [line for line in lines if not line.startswith("#")]
    then = json.loads(release.run(signatures.__file__, stdin="\n".join(names)))
    now = signatures.describe(names)
    assert len(then) > len(names) > 300
    assert [name for name in then if name not in now or not takes_what_it_took(then[name], now[name])] == []


def test_a_configuration_without_new_keys_is_logged_as_the_release_logged_it(release, tmp_path):
    template = node("template")
    path = tmp_path / "config.json"
    blocks = {"nodeGroups": [{"name": "g", "max": 1, "template": template}], "scaleDown": {}, "eviction": {}}
    path.write_text(json.dumps(blocks))
    program = (
        "import sys; from berth.config import canonical, loading;"
        "print(canonical.config_text(loading.load_config(sys.argv[1])))"
    )
    assert release.run("-c", program, path).strip() == config_text(load_config(path))


@pytest.mark.parametrize("story", ["tests/bus/formats/story.yaml", "services/berth/simulation/demo.yaml"])
def test_the_release_reads_and_imports_a_log_of_this_version(release, story, tmp_path):
    berth("simulate", REPOSITORY / story, "--log", tmp_path / "log")
    berth("log", "export", tmp_path / "log", tmp_path / "log.avro")
    release.run("-m", "berth", "log", "import", tmp_path / "log.avro", tmp_path / "imported")
    for directory in ("log", "imported"):
        tail = release.run("-m", "berth", "log", "tail", tmp_path / directory, "--rounds", "-o", "json")
        assert '"Bind"' in tail and "Unreadable" not in tail
        release.run("-m", "berth", "queues", "--log", tmp_path / directory)


def test_the_released_example_consumer_goes_on_working(release, services, kafka, topic_prefix, tmp_path):
    def example(name):
        return [release.checkout / "examples" / name, kafka.address, topic_prefix]

    scheduler = services.start("scheduler")
    wait_until(lambda: '"ready"' in scheduler.log_text(), "the scheduler")
    consumer = Process("consumer", [release.python, *example("consumer.py")], tmp_path).start()
    services.processes.append(consumer)
    assert services.cli("log", "publish", REPOSITORY / "examples/cluster.yaml").returncode == 0
    release.run(*example("producer.py"))
    wait_until(lambda: "default/order -> " in consumer.log_text() or not consumer.alive, "the bind")
    assert consumer.alive, consumer.log_text()


class Load:
    """Lone pods and Hard gangs of two, without pause."""

    def __init__(self, api):
        self.api = api
        self.alive = []
        self._numbers = itertools.count()

    def submit(self):
        name = f"job{next(self._numbers)}"
        groups = json.dumps([{"name": "w", "minMember": 2, "minResource": {"cpu": "100m"}}])
        gang = {keys.TASK_GROUPS: groups, keys.TASK_GROUP_NAME: "w", keys.APP_ID: name}
        gang[keys.PARAMETERS] = "gangSchedulingStyle=Hard"
        pods = [pod(f"{name}-lone"), *(pod(f"{name}-{rank}", annotations=gang) for rank in range(2))]
        self.api.create_all(pods)
        self.alive.append([each["metadata"]["name"] for each in pods])
        return self.alive[-1]

    def runs(self, names):
        return all(self.api.get("Pod", name)["spec"].get("nodeName") for name in names)

    @contextmanager
    def running(self):
        stop = threading.Event()

        def work():
            while not stop.wait(0.5):
                self.submit()

        thread = threading.Thread(target=work)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


async def declared_formats(location):
    found = set()
    async with open_log(location) as log:
        ends = {topic: (await log.bounds(topic)).end for topic in TOPICS}
    async with AIOKafkaConsumer(bootstrap_servers=location.kafka, auto_offset_reset="earliest") as consumer:
        for topic, end in ends.items():
            consumer.assign([partition := TopicPartition(f"{location.prefix}.{topic}", 0)])
            while end and await consumer.position(partition) < end:
                for record in (await consumer.getmany(timeout_ms=100)).get(partition, ()):
                    found.add((record.value[2:10].hex(), int(dict(record.headers)["berth-format"])))
    return found


SPINE = ("source", "scheduler", "sink")
FOLLOWERS = ("autoscaler", "evictor")
ORDERS = [
    # The order that loses commands if a sink passes over those that it cannot read.
    pytest.param(("scheduler", "source", "sink"), id="short"),
    *(
        pytest.param(order, marks=pytest.mark.long, id="-".join(order))
        for at, spine in enumerate(itertools.permutations(SPINE))
        for order in [(*spine[: at % 4], *FOLLOWERS, *spine[at % 4 :])]
    ),
]


@pytest.mark.parametrize("order", ORDERS)
def test_services_are_upgraded_and_rolled_back_one_by_one_under_load(release, order, api, services, kafka):
    api.create_all([node(f"n{index}", cpu="16") for index in range(10)])
    config = {}
    if set(FOLLOWERS) <= set(order):
        api.ensure({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "berth-system"}})
        group = {"name": "spare", "max": 1, "template": node("template")}
        config = {"nodeGroups": [group], "eviction": {"hard": {"memory.available": "1Mi"}}}
    services.configure(api.kubeconfig, config)
    running = {name: services.start(name, command=release.command) for name in order}
    load = Load(api)

    def assert_schedules(when):
        names = load.submit()
        wait_until(lambda: load.runs(names), f"a gang and a pod to start {when}")

    assert_schedules("under the release")
    with load.running():
        for command, names in ((BERTH, order), (release.command, order)):
            for name in names:
                # The successor first follows the other version's leader, as in a rolling update.
                successor = services.start(name, command=command)
                wait_until(lambda new=successor: "standing by" in new.log_text(), f"a standby {name}")
                running[name].stop()
                assert running[name].exit_status == 0
                running[name] = successor
                wait_until(lambda new=successor: '"ready"' in new.log_text(), f"the {name} to take over")
                assert_schedules(f"after the {name} changed")

    wait_until(lambda: all(map(load.runs, load.alive)), "every pod to be bound", interval=0.5)
    wait_until(lambda: len(api.list("Pod")) == 3 * len(load.alive), "every placeholder to go", interval=0.5)
    assert end_state_faults(api) == []
    assert all(process.alive for process in running.values())
    assert not any("Traceback" in process.log_text() for process in services.processes)
    released = json.loads((release.checkout / "schemas/index.json").read_text())["schemas"]
    written = run_coroutine(declared_formats(Location(kafka=kafka.address, prefix=services.topic_prefix)))
    assert written and all(key in released and declared <= release.format for key, declared in written)
