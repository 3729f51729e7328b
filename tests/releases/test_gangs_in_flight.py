"""A log in which a release left gangs at every stage is taken over, on real Kafka and a real API server."""

import json

from berth.model import keys
from tests.support.end_state import end_state_faults
from tests.support.live_manifests import node, pod
from tests.support.waiting import wait_until

SPINE = ("source", "scheduler", "sink")


def member(gang, index, size, with_id=True):
    """Each gang has nodes of its own, and each member needs a whole one."""
    pool = {"pool": gang}
    group = {"name": "w", "minMember": size, "minResource": {"cpu": "1"}, "nodeSelector": pool}
    annotations = {keys.TASK_GROUPS: json.dumps([group]), keys.TASK_GROUP_NAME: "w"}
    annotations |= {keys.PARAMETERS: "gangSchedulingStyle=Hard", **({keys.APP_ID: gang} if with_id else {})}
    return pod(f"{gang}-{index}", cpu="1", annotations=annotations, nodeSelector=pool)


def nodes(gang, *indexes):
    return [node(f"{gang}-{index}", cpu="1", labels={"pool": gang}) for index in indexes]


def placed(api):
    """The nodes of members by name, and of placeholders as a list."""
    pods = [(item["metadata"]["name"], item["spec"].get("nodeName", "")) for item in api.list("Pod")]
    members = {name: where for name, where in pods if not name.startswith("tg-")}
    return members, sorted(where for name, where in pods if name.startswith("tg-"))


def test_gangs_that_a_release_left_in_mid_flight_finish(release, api, services):
    api.create_all([*nodes("half", 0, 1), *nodes("driver", 0, 1, 2), *nodes("bare", 0, 1)])
    blockers = [pod(f"blocker-{n}", cpu="1", nodeName=n, scheduler="other") for n in ("half-1", "bare-1")]
    api.create_all(blockers)
    services.configure(api.kubeconfig)
    old = [services.start(name, command=release.command) for name in SPINE]
    api.create_all(
        [
            *(member("half", index, 2) for index in range(2)),
            *(member("bare", index, 2, with_id=False) for index in range(2)),
            *(member("nowhere", index, 2) for index in range(2)),
            member("driver", 0, 3),
        ]
    )

    def in_mid_flight():
        members, placeholders = placed(api)
        pools = [where.partition("-")[0] for where in placeholders]
        return members["driver-0"] and pools == [*[""] * 4, "bare", "driver", "driver", "half"]

    wait_until(in_mid_flight, "the release to reserve what it can")
    held = {item["metadata"]["uid"] for item in api.list("Pod") if "driver" in item["metadata"]["name"]}
    for process in old:
        process.stop()
    new = [services.start(name) for name in SPINE]
    wait_until(lambda: all('"ready"' in process.log_text() for process in new), "the takeover")
    api.create(pod("probe", cpu="0"))
    wait_until(lambda: placed(api)[0]["probe"], "a first decision")
    assert held <= {item["metadata"]["uid"] for item in api.list("Pod")}
    assert not any(where for name, where in placed(api)[0].items() if name[:4] in ("half", "bare", "nowh"))

    for name in ("blocker-half-1", "blocker-bare-1"):
        api.request("DELETE", f"/api/v1/namespaces/default/pods/{name}?gracePeriodSeconds=0")
    api.create_all([*nodes("nowhere", 0, 1), member("driver", 1, 3), member("driver", 2, 3)])
    wait_until(lambda: all(placed(api)[0].values()) and not placed(api)[1], "every gang to run")
    assert len(placed(api)[0]) == 10
    assert end_state_faults(api) == []
    assert not any("Traceback" in process.log_text() for process in services.processes)
