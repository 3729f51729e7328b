"""Disagreements that the real kube-scheduler has shown, with its answers."""

import pytest

from tests.differential.oracle import berth_fits
from tests.support.manifests import node, pod


@pytest.mark.parametrize(("monitors", "fits"), [(["b", "c"], []), (["c", "d"], ["n"])])
def test_rbd_images_of_one_name_clash_only_if_they_share_a_monitor(monitors, fits):
    def mounting(monitors):
        return [{"name": "data", "rbd": {"monitors": monitors, "image": "data"}}]

    objects = [
        node("n"),
        pod("old", node="n", volumes=mounting(["a", "b"])),
        pod("new", volumes=mounting(monitors)),
    ]
    assert berth_fits(objects)["default/new"].fits == fits
