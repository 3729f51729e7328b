"""The example package, built and installed outside the source tree, and used by `berth` as a process."""

import json
import os
import shutil
import subprocess

import pytest

from tests.scheduler.stories import binds, config, evicted, gang, reports
from tests.support.manifests import node, pod, write_documents
from tests.support.offline import berth
from tests.support.places import BERTH, REPOSITORY

ALL = config(plugins=["gpu-memory", "spot-first", "shortest-first"])
LARGE_GPU = {"example.com/gpu-memory-mib": "40000"}


def install(directory, version="1.0.0"):
    source = shutil.copytree(REPOSITORY / "examples/plugin", directory / "source")
    project = source / "pyproject.toml"
    project.write_text(project.read_text().replace("1.0.0", version))
    uv = os.environ.get("UV", "uv")
    subprocess.run([uv, "pip", "install", "--quiet", "--target", directory / "site", source], check=True)
    return directory / "site"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return install(tmp_path_factory.mktemp("plugin"))


def run(site, *arguments, status=0):
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run([*BERTH, *arguments], env=environment, cwd=site, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def simulate(site, directory, *documents):
    path = write_documents(directory / "input.yaml", *documents)
    done = run(site, "simulate", path, "-o", "json", "--log", directory / "log")
    return [json.loads(line) for line in done.stdout.splitlines()]


def gpu_node(name, mib, **fields):
    return node(name, labels={"nvidia.com/gpu.memory": str(mib)}, **fields)


def test_a_filter_holds_for_pods_gangs_and_preemption_and_gives_its_reason(site, tmp_path):
    story = [
        *(gpu_node("a", 16000), gpu_node("b", 80000), gpu_node("c", 80000), node("d")),
        pod("on-b", cpu="4", node="b", priority=-1),
        *gang("g", 2, cpu="3", labels=LARGE_GPU),
        pod("one", labels=LARGE_GPU),
        pod("huge", labels={"example.com/gpu-memory-mib": "99000"}),
        pod("typo", labels={"example.com/gpu-memory-mib": "40G"}),
    ]
    commands = simulate(site, tmp_path, ALL, *story)
    placed, told = binds(commands), reports(commands)
    assert {placed["g0"], placed["g1"]} == {"b", "c"} and placed["one"] in "bc"
    assert evicted(commands) == ["on-b"]
    assert "too little GPU memory" in told["huge"]["message"]
    assert "is not a whole number" in told["typo"]["message"]
    assert "too little GPU memory" in run(site, "why", "default/huge", "--log", tmp_path / "log").stdout


def test_a_score_and_an_order_decide_and_replay_says_when_the_plugins_differ(site, tmp_path):
    story = [
        node("a"),
        node("b", labels={"karpenter.sh/capacity-type": "spot"}),
        pod("long", cpu="4", labels={"example.com/expected-minutes": "600"}),
        pod("short", cpu="4", labels={"example.com/expected-minutes": "5"}),
        pod("urgent", cpu="4", priority=1),
    ]
    assert binds(simulate(site, tmp_path, ALL, *story)) == {"urgent": "b", "short": "a"}
    log = tmp_path / "log"
    same = run(site, "replay", log, "-o", "json")
    assert not same.stderr
    assert "spot-first==1.0.0" in json.loads(same.stdout)["deciders"]["scheduler"]["plugins"]
    newer = run(install(tmp_path / "newer", "1.1.0"), "replay", log)
    assert "plugin spot-first==1.0.0 and this is spot-first==1.1.0" in newer.stderr
    assert "spot-first==1.0.0 and it is not installed here" in berth("replay", log, status=1).stderr
    unaided = run(tmp_path, "why", "default/long", "--log", log).stderr
    assert "plugins that are not installed" in unaided and "spot-first" in unaided


def test_an_installed_plugin_does_nothing_unless_it_is_named(site, tmp_path):
    assert binds(simulate(site, tmp_path, node("a"), pod("p", labels=LARGE_GPU))) == {"p": "a"}


@pytest.mark.parametrize("command", ["simulate", "fit"])
def test_a_plugin_that_is_not_installed_is_refused_by_name(site, tmp_path, command):
    path = write_documents(tmp_path / "input.yaml", config(plugins=["gpu-memroy"]), node("a"), pod("p"))
    message = run(site, command, path, status=2).stderr
    assert "'gpu-memroy'" in message and "gpu-memory, shortest-first, spot-first" in message


def test_replay_refuses_to_try_a_plugin_that_is_not_installed(site, tmp_path):
    simulate(site, tmp_path, node("a"), pod("p", labels=LARGE_GPU))
    other = write_documents(tmp_path / "other.yaml", config(plugins=["gpu-memory"]))
    assert "too little GPU" in run(site, "replay", tmp_path / "log", "--config", other, status=1).stdout
    assert "no installed package" in berth("replay", tmp_path / "log", "--config", other, status=2).stderr
