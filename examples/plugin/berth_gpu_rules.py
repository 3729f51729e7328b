"""A filter, a score and a queue order. docs/plugins.md says how to switch them on."""

from collections.abc import Iterator

from berth.plugins import FULL, Cluster, Filter, Mask, Numbers, Pod, QueueOrder, Rejection, Score

WANTED_MIB = "example.com/gpu-memory-mib"
EXPECTED_MINUTES = "example.com/expected-minutes"
OFFERED_MIB = "nvidia.com/gpu.memory"
CAPACITY_TYPE = "karpenter.sh/capacity-type"


class GpuMemory(Filter):
    """Keeps a pod from nodes whose GPUs have less memory than its label asks for."""

    name = "GpuMemory"

    @staticmethod
    def applies(cluster: Cluster, pod: Pod) -> bool:
        return WANTED_MIB in pod.labels

    def rejections(self) -> Iterator[Rejection]:
        nodes, wanted = self.cluster.nodes, self.pod.labels[WANTED_MIB]
        if not wanted.isdecimal():
            yield Rejection(f"the label {WANTED_MIB} is not a whole number", nodes.present, of_pod=True)
            return
        enough = nodes.label(OFFERED_MIB).where(lambda mib: mib.isdecimal() and int(mib) >= int(wanted))
        yield Rejection("node(s) had too little GPU memory", ~enough)

    def likeness(self) -> Iterator[Numbers]:
        yield self.cluster.nodes.label(OFFERED_MIB).codes


class SpotFirst(Score):
    name = "SpotFirst"
    weight = 5

    def prepare(self) -> None:
        self._spot = self.cluster.nodes.label(CAPACITY_TYPE).among(["spot"])

    def has_say(self) -> bool:
        return bool(self._spot.any())

    def scores(self, feasible: Mask) -> Numbers:
        return FULL * self._spot


class ShortestFirst(QueueOrder):
    """A job that gives no estimate counts as a day long."""

    def rank(self, pod: Pod) -> int:
        minutes = pod.labels.get(EXPECTED_MINUTES, "")
        return int(minutes) if minutes.isdecimal() else 24 * 60
