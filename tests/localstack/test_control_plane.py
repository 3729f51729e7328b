from pathlib import Path

import pytest

from berth.localstack.api import Api, ApiError
from berth.localstack.cluster import ControlPlane
from tests.support.live_manifests import node, pod
from tests.support.wiping import Wiper


def test_a_service_account_may_do_only_what_it_was_granted(api, tmp_path):
    api.create({"kind": "ServiceAccount", "metadata": {"name": "nobody"}})
    nobody = Api(api.service_account_kubeconfig("default", "nobody", tmp_path / "kubeconfig"))

    with pytest.raises(ApiError) as refusal:
        nobody.list("Pod")
    assert refusal.value.status == 403


def test_wiping_leaves_nothing_for_the_next_test(api):
    wiper = Wiper(api)
    held = pod("held", namespace="team", nodeName="n1")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    api.create({"kind": "Namespace", "metadata": {"name": "team"}})
    api.create_all([node("n1"), held, pod("plain")])

    wiper.wipe()

    assert (api.list("Pod"), api.list("Node"), api.get("Namespace", "team")) == ([], [], None)


@pytest.mark.parametrize(("machine", "allowed"), [("aarch64", "arm64"), ("arm64", "arm64"), ("x86_64", "")])
def test_etcd_is_allowed_to_start_on_arm(tmp_path, monkeypatch, machine, allowed):
    with monkeypatch.context() as patch:
        patch.setattr("berth.localstack.cluster.conda_tool", Path)
        patch.setattr("platform.machine", lambda: machine)
        patch.delenv("ETCD_UNSUPPORTED_ARCH", raising=False)
        etcd = ControlPlane(tmp_path).etcd
        etcd.command = ["sh", "-c", 'echo "[$ETCD_UNSUPPORTED_ARCH]"']
        etcd.start().wait_ready(etcd.log_text)
    assert etcd.log_text() == f"[{allowed}]\n"
