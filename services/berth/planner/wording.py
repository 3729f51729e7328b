"""A reason in English, for conditions and answers. Nothing reads it back."""

from berth.model.quantities import format_amount
from berth.placement.fit import Fitter
from berth.placement.verdicts import summary
from berth.planner import blocked
from berth.planner.blocked import QuotaReason, Reason


def describe(reason: Reason, fitter: Fitter, gang: str = "") -> str:
    match reason:
        case blocked.NoNode(pod):
            return summary(fitter(pod), fitter.cluster.nodes)
        case blocked.NoRoom(pods, proven=True):
            return f"gang {gang} does not fit as a whole: the nodes lack room for its {pods} pods at once."
        case blocked.NoRoom(pods):
            return (
                f"gang {gang} does not fit as a whole: the search for room for its {pods} pods was cut short."
            )
        case blocked.NeverFits(pods):
            return f"gang {gang} can never run: its {pods} pods would not fit even if its nodes were empty."
        case blocked.AwaitingVictims():
            return "room is held while other pods leave."
    return describe_quota(reason)


def describe_quota(reason: QuotaReason) -> str:
    match reason:
        case blocked.OverQuota(queue, resource, limit):
            return f"queue {queue} would pass its maximum of {format_amount(resource, limit)} {resource}"
        case blocked.TooManyApplications(queue, limit):
            return f"queue {queue} would pass its maximum of {limit} application(s)"
    return reason.problem
