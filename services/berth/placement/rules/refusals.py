"""Pods that may go nowhere as they stand."""

from collections.abc import Iterator

from berth.model.pods import PodSpec
from berth.placement.rules.base import Rejection, Rule
from berth.placement.sizes import excess


class Refusals(Rule):
    name = "Refusals"

    def rejections(self) -> Iterator[Rejection]:
        spec, everywhere = self.pod.spec, self.cluster.nodes.present
        if reason := refusal(spec):
            yield Rejection(reason, everywhere, of_pod=True)
        elif spec.gates:
            yield Rejection(
                f"pod is waiting for scheduling gates: {', '.join(spec.gates)}", everywhere, of_pod=True
            )


def refusal(spec: PodSpec) -> str:
    if spec.unsupported:
        return f"pod sets {', '.join(spec.unsupported)}, which Berth does not enforce"
    return excess(spec)
