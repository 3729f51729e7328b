import pytest

from berth.localstack.api import Api, ApiError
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
