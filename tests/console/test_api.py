import asyncio
import json
import re
import shutil
from contextlib import suppress
from types import SimpleNamespace

import pytest
import urllib3
from urllib3.exceptions import SSLError

from berth.bus.local import LocalLog, complete
from berth.console import lookout
from berth.console.access import require_token_off_loopback
from berth.hosting.context import Listen
from berth.localstack.certificates import issue_certificate
from berth.localstack.ports import free_port
from berth.localstack.process import Process
from berth.model.errors import InputError
from tests.support.console import Console
from tests.support.hindsight import START_MS, LiveLog, record
from tests.support.manifests import event, node, pod, write_documents
from tests.support.offline import berth
from tests.support.places import BERTH
from tests.support.waiting import wait_until


def test_the_past_forwards_and_backwards_and_the_same_answer_as_why(tmp_path, start_console):
    waiting = [event(10, "ADDED", pod(f"p{n}", "3")) for n in range(3)]
    log = record(tmp_path, node("n1"), *waiting, event(20, "ADDED", node("n2")))
    console = start_console(log)
    for at, pending, percent in ((10, 2, [75]), (0, 0, [0]), (15, 2, [75]), (20, 1, [75, 75])):
        view = console.get(f"overview?at={at}")
        assert (view["pendingPods"], view["nodes"]["resources"][0]["percent"]) == (pending, percent)
    assert [(reason["kind"], reason["count"]) for reason in view["pending"]] == [("NoNode", 1)]
    for name, at in (("p1", 15), ("p1", 20), ("p2", 20)):
        told = json.loads(berth("why", name, "--log", log, "--at", at, "-o", "json").stdout)
        assert console.get(f"pod?name={name}&at={at}") == told
    assert [item["pod"] for item in console.get("node?name=n2")["pods"]] == ["default/p1"]
    assert console.get("pods?name=p2")["pods"] == [{"pod": "default/p2", "uid": "p2"}]
    for path, status in (
        ("pod?name=nope", 404),
        ("node?name=n2&at=5", 404),
        ("pod", 400),
        ("overview?at=nan", 400),
    ):
        assert console.get(path, status)["error"]
    assert console.request("/api/overview", "POST").status == 405
    assert console.request("/api/overview", Host="console.example").status == 403
    assert console.request("/api/overview", Host="localhost:1234").status == 200
    assert "default-src 'none'" in console.request("/").headers["Content-Security-Policy"]


def test_it_waits_for_a_scheduler_follows_it_and_wants_its_token(tmp_path, start_console):
    live = LiveLog(tmp_path / "log")
    console = start_console(tmp_path / "log", token="sesame")
    assert "nothing yet" in console.get("overview", 503)["error"]
    for seconds, name in enumerate(("first", "second")):
        live.add(seconds, pod(name))
        headers = {"Authorization": "Bearer sesame"}
        wait_until(lambda: console.request(f"/api/pod?name={name}", **headers).status == 200, name)  # noqa: B023
    assert console.get("overview")["startMs"] == START_MS
    live.store.close()
    wait_until(lambda: console.get("overview")["scheduler"]["state"] == "stopped", "the console to notice")
    assert console.get("overview")["end"] == 1
    assert console.request("/api/overview").status == 401
    assert console.request("/api/overview", Authorization="Bearer wrong").status == 401
    assert console.request("/", Host="console.example").status == 200


async def test_what_came_before_its_start_is_read_from_the_log(tmp_path, monkeypatch):
    live = LiveLog(tmp_path / "log")
    live.add(0, node("n1"), pod("old"))
    complete(live.leader.snapshot())
    live.add(2 * lookout._REMEMBERED_MS // 1000, pod("new"))
    monkeypatch.setattr(lookout, "_REMEMBERED_EVENTS", 1)
    console, ready = lookout.Lookout(LocalLog(live.store)), asyncio.Event()
    following = asyncio.create_task(console.follow(SimpleNamespace(ready=ready.set)))
    await ready.wait()
    await console.past()
    assert [line.type for line in (await console.why("old", None, quick=True)).history] == ["Found"]
    for name in ("old", "new"):
        assert (await console.why(name, None, quick=False)).choice.node == "n1"
    following.cancel()
    await asyncio.gather(following, return_exceptions=True)


def test_it_refuses_to_leave_loopback_without_a_token():
    with pytest.raises(InputError, match="BERTH_CONSOLE_TOKEN"):
        require_token_off_loopback(Listen("0.0.0.0"))
    require_token_off_loopback(Listen("0.0.0.0", token="sesame"))
    require_token_off_loopback(Listen("::1"))


def test_it_serves_tls_and_takes_up_a_renewed_certificate(tmp_path, start_console):
    files = issue_certificate(tmp_path)
    options = ["--console-cert-file", str(files.cert_file), "--console-key-file", str(files.key_file)]
    url = start_console(record(tmp_path, node("n1")), *options).url.replace("http:", "https:")

    def nodes(ca_file):
        with urllib3.PoolManager(ca_certs=str(ca_file), retries=False) as client, suppress(SSLError):
            return client.request("GET", f"{url}/api/overview").json()["nodes"]["names"]

    renewed = issue_certificate(tmp_path / "renewed")
    assert (nodes(files.ca_file), nodes(renewed.ca_file)) == (["n1"], None)
    shutil.copy(renewed.cert_file, files.cert_file)
    shutil.copy(renewed.key_file, files.key_file)
    wait_until(lambda: nodes(renewed.ca_file) == ["n1"], "the new certificate")


def test_the_demo_serves_it(tmp_path):
    process = Process("demo", [*BERTH, "demo", "--console"], tmp_path)
    process.start()
    try:
        url = wait_until(lambda: re.search(r"Console: (\S+)/ ", process.log_text()), "the address")[1]
        console = Console(url)
        wait_until(lambda: console.request("/api/overview").json().get("trouble") == "", "the log to be read")
        assert {"ScaleUp", "NodePressure"} <= {act["type"] for act in console.get("overview")["activity"]}
    finally:
        process.stop()


def test_on_kafka(services, tmp_path):
    port = free_port()
    services.configure()
    scheduler = services.start("scheduler")
    services.start("console", env={"BERTH_CONSOLE_LISTEN": str(port)})
    path = write_documents(tmp_path / "input.yaml", node("n1"), pod("small"), pod("large", "3300m"))
    assert services.cli("log", "publish", str(path)).returncode == 0
    console = Console(f"http://127.0.0.1:{port}")

    def pending():
        try:
            return [
                r for r in console.request("/api/overview").json().get("pending", ()) if r["kind"] == "NoNode"
            ]
        except urllib3.exceptions.HTTPError:
            return None

    assert wait_until(pending, "a pending pod")[0]["pods"][0]["pod"] == "default/large"
    assert console.get("pod?name=small")["choice"]["node"] == "n1"
    assert "n1 is 300m CPU short" in services.cli("why", "default/large").stdout
    assert (
        json.loads(services.cli("whatif", "--copy-node", "n1", "-o", "json").stdout)["whatif"]["waits"][
            "bound"
        ]
        == 2
    )
    assert console.get("overview")["scheduler"]["state"] == "live"
    scheduler.stop()
    wait_until(lambda: console.get("overview")["scheduler"]["state"] == "stopped", "the console to notice")


async def test_it_shows_the_present_before_it_has_read_back(tmp_path, monkeypatch):
    live = LiveLog(tmp_path / "log")
    live.add(0, node("n1"), pod("old"))
    complete(live.leader.snapshot())
    live.add(10, pod("old") | {"status": {"phase": "Succeeded"}})
    complete(live.leader.snapshot())
    live.add(20, pod("new"))
    monkeypatch.setattr(lookout, "_POLL_SECONDS", 0.05)
    console, ready = lookout.Lookout(LocalLog(live.store)), asyncio.Event()
    following = asyncio.create_task(console.follow(SimpleNamespace(ready=ready.set)))
    await ready.wait()
    assert ([*console.live.witness.stories], console.read_back) == (["new"], 0)
    assert (await console.why("old", None, quick=False)).status == "Succeeded"
    assert [*(await console.past()).stories] == ["old", "new"]
    live.add(30, pod("later"))
    async with asyncio.timeout(10):
        while "later" not in console.live.witness.stories:
            await asyncio.sleep(0.01)
    assert console.read_back is None
    following.cancel()
    await asyncio.gather(following, return_exceptions=True)


def test_it_remembers_all_of_a_short_log_however_many_days_that_spans(tmp_path, start_console):
    live = LiveLog(tmp_path / "log")
    live.add(0, node("n1"), pod("old"))
    live.add(10, pod("old") | {"status": {"phase": "Succeeded"}})
    complete(live.leader.snapshot())
    live.add(3 * lookout._REMEMBERED_MS // 1000, pod("new"))
    console = start_console(tmp_path / "log")
    assert [row["uid"] for row in console.get("job?name=default/old")["members"]["rows"]] == ["old"]
    assert console.get("timeline?at=20")["from"] == 0
