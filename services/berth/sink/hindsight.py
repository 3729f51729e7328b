"""What a stretch of the events says about restores of etcd, by the signs that deciders go by too."""

from berth.model import markers
from berth.model.events import (
    SOURCE_PRODUCER,
    Fact,
    ListEnded,
    ListStarted,
    ObjectGone,
    PodSeen,
    ProducerClaimed,
)
from berth.model.objects import KINDS
from berth.model.pods import Pod

_POD = KINDS[Pod]


class Hindsight:
    def __init__(self) -> None:
        self.epoch: int | None = None
        """That of the source that spoke last."""
        # The offsets of the last sign of a restore, list of pods, claim and record of the source.
        self.went_back_at = self.listed_at = self.claimed_at = self.heard_at = -1
        self.listing = False
        self._nodes: dict[str, str] = {}
        self._ended: set[str] = set()
        self._unlisted: set[str] = set()

    def take(self, offset: int, record: object) -> None:
        if not isinstance(record, Fact) or record.producer != SOURCE_PRODUCER:
            return
        if isinstance(record, ProducerClaimed):
            self.claimed_at, self.listing = offset, True
        elif self.claimed_at >= 0 and record.epoch != self.epoch:
            return
        self.epoch, self.heard_at = record.epoch, offset
        match record:
            case ListEnded(kind=markers.RESTORE):
                self.went_back_at = offset
            case ListStarted() if record.kind == _POD:
                self.listed_at, self.listing, self._unlisted = offset, True, set(self._nodes)
            case ListEnded() if record.kind == _POD:
                self._ended |= self._unlisted
                self.listed_at, self.listing, self._unlisted = offset, False, set()
            case ObjectGone() if record.kind == _POD:
                self._ended.add(record.uid)
            case PodSeen(pod=pod) if pod.finished:
                self._ended.add(pod.uid)
            case PodSeen(pod=pod):
                if pod.uid in self._ended or self._nodes.get(pod.uid, "") not in ("", pod.node):
                    self.went_back_at = offset
                self._ended.discard(pod.uid)
                self._unlisted.discard(pod.uid)
                self._nodes[pod.uid] = pod.node
