"""Backs up and restores a control plane's etcd, as an operator would."""

import shutil
import subprocess

import urllib3

from berth.localstack.ports import LOOPBACK, free_port
from berth.localstack.process import Process
from berth.localstack.tools import conda_tool
from tests.support.waiting import wait_until


def _etcdctl(*arguments):
    command = [conda_tool("etcd").with_name("etcdctl"), *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, timeout=120)


def _put(url):
    """Writes a key of no meaning to Kubernetes, and returns the revision, or 0 if etcd does not answer."""
    try:
        reply = urllib3.request(
            "POST", f"{url}/v3/kv/put", json={"key": "eA==", "value": "eA=="}, retries=False
        )
    except urllib3.exceptions.HTTPError:
        return 0
    return int(reply.json()["header"]["revision"]) if reply.status == 200 else 0


def back_up(plane, file):
    _etcdctl(f"--endpoints={plane.etcd_url}", "snapshot", "save", file)


def restore(plane, file, restart_api_server, revision="lower", meanwhile=lambda: None):
    """`revision` is lower, grown (past the old one) or bumped (and compacted, as --mark-compacted does)."""
    old = _put(plane.etcd_url)
    if restart_api_server:
        plane.api_server.kill()
    plane.etcd.kill()
    meanwhile()
    flags = {flag.partition("=")[0]: flag for flag in plane.etcd.command}
    shutil.rmtree(flags["--data-dir"].partition("=")[2])
    kept = (flags[name] for name in ("--data-dir", "--initial-cluster", "--initial-advertise-peer-urls"))
    _etcdctl("snapshot", "restore", file, *kept)
    if revision != "lower":
        _grow(plane, old + 50, compact=revision == "bumped")
    plane.etcd.start()
    wait_until(lambda: _put(plane.etcd_url), "etcd")
    plane.api_server.start().wait_ready(plane.api.is_ready)


def _grow(plane, revision, compact):
    """On a port of its own, so that no client sees the revision on its way."""
    url = f"http://{LOOPBACK}:{free_port()}"
    command = [word.replace(plane.etcd_url, url) for word in plane.etcd.command]
    aside = Process("etcd-aside", command, plane.etcd.log_path.parent).start()
    try:
        wait_until(lambda: _put(url) >= revision, "the revision to grow", interval=0)
        if compact:
            _etcdctl(f"--endpoints={url}", "compact", revision)
    finally:
        aside.stop()
