"""Why each waiting pod did or did not get a node bought for it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.pods import Pod
from berth.model.scaling import BOUGHT, UPCOMING, ScaleVerdict
from berth.policy.applications import application_key
from berth.policy.ownership import is_placeholder
from berth.state.decider import MAX_MESSAGE_LENGTH, Outbox
from berth.state.journal import Journal, Table

_PODS_A_MEMO = 1000


class Finding(NamedTuple):
    reason: str
    message: str
    group: str = ""


class Verdicts:
    def __init__(self, journal: Journal) -> None:
        self._by_uid: Table[ScaleVerdict] = Table(journal)

    def __iter__(self) -> Iterator[ScaleVerdict]:
        return iter(self._by_uid)

    def __len__(self) -> int:
        return len(self._by_uid)

    def get(self, uid: str) -> ScaleVerdict | None:
        return self._by_uid.get(uid)

    def put(self, uid: str, verdict: ScaleVerdict | None) -> None:
        self._by_uid.put(uid, verdict and replace(verdict, uids=(uid,)))

    def log_changes(self, outbox: Outbox, findings: Iterable[tuple[Pod, Finding]]) -> None:
        changed: dict[tuple[Finding, str], list[str]] = {}
        for pod, finding in findings:
            if _is_news(finding, self._by_uid.get(pod.uid)):
                application = application_key(pod) if is_placeholder(pod) else ""
                changed.setdefault((finding, application), []).append(pod.uid)
        for ((reason, message, group), application), uids in changed.items():
            for start in range(0, len(uids), _PODS_A_MEMO):
                outbox.add(
                    ScaleVerdict(
                        at_ms=outbox.now_ms,
                        uids=tuple(uids[start : start + _PODS_A_MEMO]),
                        reason=reason,
                        message=message,
                        group=group,
                        application=application,
                    )
                )


def _is_news(finding: Finding, last: ScaleVerdict | None) -> bool:
    if last is None:
        return True
    still_coming = (last.reason, finding.reason) == (BOUGHT, UPCOMING) and last.group == finding.group
    logged = finding._replace(message=finding.message[:MAX_MESSAGE_LENGTH])
    return not still_coming and logged != (last.reason, last.message, last.group)
