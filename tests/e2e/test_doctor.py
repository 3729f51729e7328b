import asyncio
import json

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from click.testing import CliRunner

from berth.cli.main import berth
from berth.config.settings import Config
from berth.localstack.ports import free_port
from tests.support.accounts import least_privilege
from tests.support.mock_api import write_kubeconfig


def doctor(*arguments):
    result = CliRunner().invoke(berth, ["doctor", *map(str, arguments), "-o", "json"], catch_exceptions=False)
    checks = json.loads(result.stdout)["checks"]
    failed = {
        check["check"]: f"{check['detail']} {check['fix']}" for check in checks if check["status"] == "failed"
    }
    assert result.exit_code == bool(failed)
    return failed


def test_it_names_missing_permissions_and_a_topic_that_would_lose_records(api, kafka, topic_prefix, tmp_path):
    log = ("--kafka", kafka.address, "--topic-prefix", topic_prefix)
    sink = least_privilege(api, "sink", Config(), tmp_path)
    assert doctor(*log, "--kubeconfig", api.kubeconfig) == doctor("sink", *log, "--kubeconfig", sink) == {}

    async def create_forgetful_topic():
        admin = AIOKafkaAdminClient(bootstrap_servers=kafka.address)
        await admin.start()
        try:
            assert not [topic for topic in await admin.list_topics() if topic.startswith(topic_prefix)]
            await admin.create_topics([NewTopic(f"{topic_prefix}.events", 1, 1)])
            while f"{topic_prefix}.events" not in await admin.list_topics():
                await asyncio.sleep(0.05)
        finally:
            await admin.close()

    asyncio.run(create_forgetful_topic())
    failed = doctor(*log, "--kubeconfig", sink)
    assert sorted(failed) == ["source permissions", "topics"]
    assert "watch nodes" in failed["source permissions"] and "retention.ms=-1" in failed["topics"]


def test_it_names_what_the_configured_providers_lack(api, tmp_path):
    (tmp_path / "config.yaml").write_text("autoscaler: {clusterApi: true}")
    failed = doctor(
        "--log", tmp_path / "log", "--kubeconfig", api.kubeconfig, "--config", tmp_path / "config.yaml"
    )
    assert list(failed) == ["node groups"] and "Install Cluster API" in failed["node groups"]
    assert not (tmp_path / "log").exists()


def test_one_failure_does_not_hide_the_others(tmp_path):
    (tmp_path / "config.yaml").write_text("stratgy: pack")
    nowhere = f"127.0.0.1:{free_port()}"
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", f"http://{nowhere}")
    failed = doctor("--kafka", nowhere, "--kubeconfig", kubeconfig, "--config", tmp_path / "config.yaml")
    assert "stratgy" in failed["configuration"]
    assert "cannot reach Kafka" in failed["log"] and "cannot reach the API server" in failed["cluster"]
