"""`berth run` as real processes on a real broker."""

import json

from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from berth.localstack.ports import free_port
from tests.support.manifests import node, pod, write_documents
from tests.support.probes import answers_ok, fetch, metrics
from tests.support.waiting import wait_until


class Scheduler:
    def __init__(self, services):
        self.port = free_port()
        self.process = services.start("scheduler", args=["--health-listen", str(self.port)])
        wait_until(lambda: answers_ok(f"http://127.0.0.1:{self.port}/readyz"), "readiness")

    def shows(self, line):
        return line in metrics(self.port)

    def await_binds(self, count):
        line = f'berth_decisions_total{{service="scheduler",type="Bind"}} {count}.0'
        wait_until(lambda: self.shows(line), line)

    @property
    def leads(self):
        return self.shows('berth_leader{service="scheduler"} 1.0')


def test_a_standby_takes_over_after_a_pause_a_sigterm_and_a_sigkill(services, tmp_path):
    def publish(*documents):
        done = services.cli("log", "publish", write_documents(tmp_path / "input.yaml", *documents))
        assert done.returncode == 0, done.stderr

    first = Scheduler(services)
    second = Scheduler(services)
    publish(node("n"), pod("a"), pod("huge", cpu="9"))
    first.await_binds(1)
    assert (first.leads, second.leads) == (True, False)
    assert fetch(f"http://127.0.0.1:{first.port}/healthz") == (200, "ok\n")
    assert first.shows('berth_lag_records{reason="",service="scheduler"} 0.0')
    assert any(line.startswith("berth_round_seconds_count") for line in metrics(first.port))

    first.process.pause()
    publish(pod("b"))
    second.await_binds(1)
    first.process.resume()
    wait_until(lambda: "standing by" in first.process.log_text().partition("not ready")[2], "it to rejoin")
    assert (first.leads, second.leads) == (False, True)

    second.process.stop()
    assert second.process.exit_status == 0
    publish(pod("c"))
    first.await_binds(2)

    first.process.kill()
    publish(pod("d"))
    Scheduler(services).await_binds(1)

    binds = services.cli("log", "tail", "--type", "Bind", "-o", "json").stdout.splitlines()
    assert [json.loads(line)["uid"] for line in binds] == [*"abcd"]
    assert services.cli("replay").returncode == 0
    for process in services.processes:
        assert all("event" in json.loads(line) for line in process.log_text().splitlines())


def test_an_unreachable_broker_is_one_message(services):
    address = f"127.0.0.1:{free_port()}"
    done = services.cli("run", "scheduler", "--kafka", address)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"berth: cannot reach Kafka at {address}: connection refused")


async def test_a_topic_that_would_lose_records_or_their_order_is_refused(services, kafka, topic_prefix):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.address)
    await admin.start()
    await admin.create_topics([NewTopic(f"{topic_prefix}-{count}.events", count, 1) for count in (1, 2)])
    await admin.close()
    for count, message in ((1, "has retention.ms=604800000"), (2, "has 2 partitions")):
        done = services.cli("run", "scheduler", "--topic-prefix", f"{topic_prefix}-{count}")
        assert done.returncode == 2
        assert message in done.stderr
