"""Pods that may go nowhere as they stand."""

from collections.abc import Iterator

from berth.placement.rules.base import Rejection, Rule


class Refusals(Rule):
    name = "Refusals"

    def rejections(self) -> Iterator[Rejection]:
        spec, everywhere = self.pod.spec, self.cluster.nodes.present
        if spec.unsupported:
            yield Rejection(refusal(spec.unsupported), everywhere, of_pod=True)
        elif spec.gates:
            yield Rejection(
                f"pod is waiting for scheduling gates: {', '.join(spec.gates)}", everywhere, of_pod=True
            )


def refusal(fields: tuple[str, ...]) -> str:
    return f"pod sets {', '.join(fields)}, which Berth does not enforce"
