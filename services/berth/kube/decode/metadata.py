"""What all objects have: names, times, labels, annotations and owners."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

import msgspec

from berth.kube.decode.manifest import Shape
from berth.model.base import EMPTY, Map
from berth.model.errors import InputError
from berth.model.pods import Owner

DEFAULT_NAMESPACE = "default"

_READ_ANNOTATIONS = (
    "yunikorn.apache.org/",
    "internal.yunikorn.apache.org/",
    "cluster-autoscaler.kubernetes.io/",
    "berth/",
    "kubernetes.io/config.source",
    "kubernetes.io/config.mirror",
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


class OwnerReference(Shape):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Shape):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[OwnerReference] = []

    def identity(self) -> tuple[str, str, str]:
        """Name, namespace and UID: how the model's namespaced objects begin."""
        return self.name, self.namespace or DEFAULT_NAMESPACE, self.uid

    def shared_labels(self) -> Map[str]:
        return _shared(tuple(self.labels.items())) if self.labels else EMPTY

    def read_annotations(self) -> Map[str]:
        kept = [item for item in self.annotations.items() if item[0].startswith(_READ_ANNOTATIONS)]
        return _shared(tuple(kept)) if kept else EMPTY

    def owner(self) -> Owner | None:
        if not self.owner_references:
            return None
        chosen = max(self.owner_references, key=lambda reference: reference.controller)
        return Owner(chosen.kind, chosen.name, chosen.uid, chosen.controller)


class Manifest(Shape):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class Condition(Shape):
    type: str = ""
    status: str = ""
    reason: str = ""

    @property
    def holds(self) -> bool:
        return self.status in ("True", "true")


@lru_cache(maxsize=1024)
def _shared(items: tuple[tuple[str, str], ...]) -> Map[str]:
    """Replicas carry equal maps, and so can hold one copy."""
    return Map(items)


@lru_cache(maxsize=1024)
def parse_time_ms(text: str | None) -> int:
    """Milliseconds since 1970, or 0 for no time."""
    if not text:
        return 0
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text[:40]!r} is not a time (write 2026-01-31T12:00:00Z)") from None
    return max(0, (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND)


def format_time(time_ms: int) -> str:
    return (_EPOCH + time_ms * _MILLISECOND).strftime("%Y-%m-%dT%H:%M:%SZ")
