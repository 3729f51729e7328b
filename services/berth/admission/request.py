"""The parts of an AdmissionReview that the webhook reads."""

from typing import Any

import msgspec

from berth.model.errors import InputError

REVIEW_KIND = "AdmissionReview"
REVIEW_VERSION = "admission.k8s.io/v1"

_TEMPLATE = ("spec", "template")
# Where each kind keeps the metadata and spec of its pod.
_POD_PATHS: dict[str, tuple[str, ...]] = {
    "Pod": (),
    "Deployment": _TEMPLATE,
    "ReplicaSet": _TEMPLATE,
    "StatefulSet": _TEMPLATE,
    "DaemonSet": _TEMPLATE,
    "Job": _TEMPLATE,
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
}
_GROUPS = ("", "apps", "batch")


class _Shape(msgspec.Struct, rename="camel"):
    pass


class _Kind(_Shape):
    group: str = ""
    kind: str = ""


class Requester(_Shape):
    username: str = ""
    groups: list[str] | None = None


class Request(_Shape):
    uid: str
    kind: _Kind = msgspec.field(default_factory=_Kind)
    operation: str = "CREATE"
    namespace: str = ""
    user_info: Requester = msgspec.field(default_factory=Requester)
    object: Any = None
    old_object: Any = None

    @property
    def object_kind(self) -> str:
        own = self.object.get("kind") if isinstance(self.object, dict) else ""
        return self.kind.kind or str(own)

    @property
    def pod_path(self) -> tuple[str, ...] | None:
        """None for a request that is of no concern."""
        concerns_us = self.operation in ("CREATE", "UPDATE") and self.kind.group in _GROUPS
        return _POD_PATHS.get(self.object_kind) if concerns_us else None


class Review(_Shape):
    request: Request
    api_version: str = REVIEW_VERSION


class _Metadata(_Shape):
    uid: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Spec(_Shape):
    scheduler_name: str | None = None
    priority_class_name: str | None = None


class _Pod(_Shape):
    metadata: _Metadata | None = None
    spec: _Spec | None = None


class PodView(msgspec.Struct, frozen=True):
    """A pod, or a workload's pod template."""

    uid: str
    labels: dict[str, str]
    annotations: dict[str, str]
    scheduler_name: str
    priority_class: str


def parse_review(document: object) -> Review:
    try:
        review = msgspec.convert(document, Review)
    except msgspec.ValidationError as error:
        raise InputError(f"not an {REVIEW_KIND} with a request: {error}") from None
    # The request's namespace decides. The pod's own may be missing, or say anything.
    review.request.namespace = review.request.namespace or "default"
    return review


def pod_at(manifest: object, path: tuple[str, ...]) -> PodView:
    try:
        for key in path:
            manifest = msgspec.convert(manifest, dict[str, Any]).get(key)
        pod = msgspec.convert(manifest, _Pod)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None
    metadata, spec = pod.metadata or _Metadata(), pod.spec or _Spec()
    return PodView(
        uid=metadata.uid or "",
        labels=metadata.labels or {},
        annotations=metadata.annotations or {},
        scheduler_name=spec.scheduler_name or "",
        priority_class=spec.priority_class_name or "",
    )
