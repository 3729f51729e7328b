import pytest

from berth.config.settings import Eviction
from berth.evictor.ranking import rank
from berth.model.base import Map
from berth.model.pods import Pod, PodSpec
from berth.model.usage import PodUsage, Usage, VolumeUsage

MI = 2**20
MEMORY, DISK, INODES, PIDS = "memory.available", "nodefs.available", "nodefs.inodesFree", "pid.available"
DISK_PODS = [(0, 2000, 1500), (100, 100, 200), (0, 0, 300)]
INODE_PODS = [(0, 0, 500), (0, 1024, 9000), (-1, 0, 0)]
MIXED_PODS = [(0, 200, 200), (100, 200, 201), (0, 1000, 300), (-5, 100, 10)]

# Each pod is (priority, request, usage), and they are named A, B, C and D.
EXAMPLES = {
    "excess decides, not raw usage": (MEMORY, [(0, 100, 150), (0, 100, 400), (0, 500, 450)], {}, "BAC"),
    "exceeding comes before priority": (MEMORY, [(1000, 100, 101), (0, 1000, 999)], {}, "AB"),
    "priority comes before size of excess": (MEMORY, [(0, 100, 110), (10, 100, 900)], {}, "AB"),
    "Burstable can go before BestEffort": (MEMORY, [(0, 0, 50), (0, 100, 600)], {}, "BA"),
    "equal is not exceeding": (MEMORY, MIXED_PODS, {}, "BDAC"),
    "missing stats go first": (MEMORY, [(1000, 0, None), (0, 100, 900), (0, 0, None)], {}, "CAB"),
    "disk by requests": (DISK, DISK_PODS, {}, "CBA"),
    "inodes by requests": (INODES, INODE_PODS, {}, "ABC"),
    "processes": (PIDS, [(0, 0, 10), (0, 0, 500), (-1, 0, 1), (0, 0, None)], {}, "CDBA"),
    "disk by priority": (DISK, DISK_PODS, {"disk_ranking": "priority"}, "ACB"),
    "inodes by priority": (INODES, INODE_PODS, {"disk_ranking": "priority"}, "CBA"),
    "missing disk stats by priority": (
        DISK,
        [(1, 0, None), (1, 0, 5), (0, 0, 1)],
        {"disk_ranking": "priority"},
        "CAB",
    ),
    "the disk policy leaves memory alone": (MEMORY, MIXED_PODS, {"disk_ranking": "priority"}, "BDAC"),
    "allocatable memory is memory": ("allocatableMemory.available", MIXED_PODS, {}, "BDAC"),
    "without priority": (MEMORY, [(0, 100, 110), (10, 100, 900)], {"use_priority": False}, "BA"),
    "ties go by name": (MEMORY, [(0, 1, 2)] * 3, {}, "ABC"),
}


def ranking(signal, rows, mirror="", **settings):
    pods, stats = [], []
    for name, (priority, request, used) in zip("ABCD", rows, strict=False):
        resource = "memory" if "emory" in signal else "ephemeral-storage"
        spec = PodSpec(priority=priority, requests=Map({resource: request * MI}))
        annotations = Map({"kubernetes.io/config.mirror": "x"} if name == mirror else {})
        pods.append(Pod(name, name, spec=spec, annotations=annotations))
        if used is not None:
            field = {DISK: "rootfs_bytes", INODES: "rootfs_inodes", PIDS: "processes"}.get(
                signal, "memory_bytes"
            )
            stats.append(PodUsage(name, **{field: used * MI if field.endswith("bytes") else used}))
    return rank(reversed(pods), Usage("n", 0, pods=tuple(stats)), signal, Eviction(**settings))


@pytest.mark.parametrize("name", EXAMPLES)
def test_order(name):
    signal, rows, settings, order = EXAMPLES[name]
    assert "".join(pod.uid for pod in ranking(signal, rows, **settings)) == order


def test_mirror_and_critical_pods_are_ranked_but_spared():
    ranked = ranking(MEMORY, [(2_000_000_000, 0, 900), (0, 0, 800), (0, 100, 50)], mirror="B")
    assert [(pod.uid, bool(pod.spared)) for pod in ranked] == [("B", True), ("A", True), ("C", False)]


@pytest.mark.parametrize(
    ("layout", "nodefs", "imagefs", "containerfs"),
    [("single", 1111, 1111, 1111), ("imagefs", 1110, 1, 1), ("split", 1111, 0, 1111)],
)
def test_what_counts_on_each_filesystem(layout, nodefs, imagefs, containerfs):
    pod = Pod("a", "a", spec=PodSpec(local_volumes=("scratch",), projected_volumes=("settings",)))
    volumes = (VolumeUsage("scratch", 100), VolumeUsage("settings", 1000), VolumeUsage("claim", 10_000))
    usage = Usage("n", 0, layout=layout, pods=(PodUsage("a", rootfs_bytes=1, log_bytes=10, volumes=volumes),))
    signals = ("nodefs.available", "imagefs.available", "containerfs.available")
    assert [rank([pod], usage, signal, Eviction())[0].usage for signal in signals] == [
        nodefs,
        imagefs,
        containerfs,
    ]
