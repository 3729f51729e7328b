"""The webhook's answer to a request. It is a pure function, shared by the service and `berth admit`."""

import base64
from collections.abc import Mapping
from typing import Any

import msgspec

from berth.admission import identity, reach
from berth.admission.patch import patch_for
from berth.admission.request import REVIEW_KIND, PodView, Request, Review, pod_at
from berth.config.settings import ANY_SCHEDULER, Admission, Config
from berth.kube.decode.groups import job_annotations
from berth.kube.decode.objects import decode_raw
from berth.model import keys
from berth.model.base import EMPTY
from berth.model.errors import InputError
from berth.model.pods import DEFAULT_SCHEDULER, MIRROR_ANNOTATION, Pod
from berth.placement.sizes import excess
from berth.policy.applications import declared_id, shared_id, unique_id
from berth.policy.ownership import marks_ignored, parse_bool

_OWN_NAME = "berth"
# A scheduler that had to place its own pods, or its broker's, could never start.
_SCHEDULER_LABELS = (("app.kubernetes.io/part-of", "berth"), ("app", "berth"), ("app", "yunikorn"))


class Surroundings(msgspec.Struct, frozen=True):
    """The annotations of the request's namespace and of the pod's PriorityClass. Empty if unknown."""

    namespace: Mapping[str, str] = EMPTY
    priority_class: Mapping[str, str] = EMPTY


class Verdict(msgspec.Struct, frozen=True):
    patch: tuple[dict[str, Any], ...] = ()
    denial: str = ""
    warning: str = ""


def priority_class_of(request: Request) -> str:
    """The class whose annotations `judge` needs, or nothing."""
    try:
        return pod_at(request.object, ()).priority_class if request.pod_path == () else ""
    except InputError:
        return ""


def judge(request: Request, config: Config, surroundings: Surroundings) -> Verdict:
    path, settings = request.pod_path, config.admission
    if path is None:
        return Verdict()
    try:
        pod = pod_at(request.object, path)
        old = pod_at(request.old_object, path) if request.operation == "UPDATE" else None
        # A Job's template cannot change once it is stored.
        of_job = job_annotations(request.object) if request.object_kind == "Job" and old is None else {}
    except InputError as error:
        return Verdict(
            warning=f"Berth left this {request.object_kind} unchanged, as it cannot read it: {error}"
        )
    processed = reach.is_processed(request.namespace, surroundings.namespace, config)
    if reach.is_foreign(pod, processed, config):
        return Verdict()
    if old is not None and reach.is_foreign(old, processed, config):
        # The workload is coming over to Berth, and nobody here has checked the user that it names.
        old = None
    if denial := identity.denial(request, pod, old, settings):
        return Verdict(denial=denial)
    if _is_exempt(pod) or not processed:
        return Verdict()
    annotations = identity.stamp(request, pod, old, settings) | of_job
    wanted: dict[str, Any] = {"metadata": {"annotations": annotations}} if annotations else {}
    warning = ""
    if request.object_kind == "Pod" and old is None:
        handed = _for_new_pod(pod, request.namespace, config, surroundings, annotations)
        refused = _refused_fields(request.object) if _is_taken(pod, handed) else ""
        if not refused:
            wanted = handed
        elif reach.answers_to(pod.scheduler_name or DEFAULT_SCHEDULER, config):
            wanted, warning = handed, f"This pod will stay pending: Berth does not enforce {refused}"
        else:
            scheduler = pod.scheduler_name or DEFAULT_SCHEDULER
            warning = f"Berth left this pod to {scheduler}, as it does not enforce {refused}"
    for key in reversed(path):
        wanted = {key: wanted}
    return Verdict(patch=tuple(patch_for(request.object, wanted)), warning=warning)


def answer(review: Review, verdict: Verdict) -> dict[str, Any]:
    response: dict[str, Any] = {"uid": review.request.uid, "allowed": not verdict.denial}
    if verdict.denial:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": verdict.denial}
    if verdict.warning:
        response["warnings"] = [verdict.warning]
    if verdict.patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = base64.b64encode(msgspec.json.encode(verdict.patch)).decode()
    return {"apiVersion": review.api_version, "kind": REVIEW_KIND, "response": response}


def _is_exempt(pod: PodView) -> bool:
    """A placeholder is already as the scheduler planned it, and a mirror pod is only a reflection."""
    return (
        any(pod.labels.get(key) == value for key, value in _SCHEDULER_LABELS)
        or parse_bool(pod.annotations.get(keys.PLACEHOLDER)) is True
        or MIRROR_ANNOTATION in pod.annotations
    )


def _is_taken(pod: PodView, wanted: dict[str, Any]) -> bool:
    return not marks_ignored(pod.annotations | wanted["metadata"]["annotations"])


def _refused_fields(manifest: object) -> str:
    """The pod is read as the source will read it, so the two cannot disagree."""
    try:
        pod = decode_raw("Pod", msgspec.json.encode(manifest))
    except InputError as error:
        return f"an unreadable field ({error})"
    if not isinstance(pod, Pod):
        return ""
    return ", ".join(pod.spec.unsupported) or (
        (cause := excess(pod.spec)) and f"lists of this length ({cause})"
    )


def _for_new_pod(
    pod: PodView, namespace: str, config: Config, surroundings: Surroundings, stamp: dict[str, str]
) -> dict[str, Any]:
    names = [name for name in config.scheduler_names if name != ANY_SCHEDULER] or [_OWN_NAME]
    labelled = reach.is_labelled(namespace, surroundings.namespace, config)
    metadata = {"annotations": dict(stamp)}
    if labelled and not marks_ignored(pod.annotations):
        if labels := _labels(pod, namespace, config.admission):
            metadata["labels"] = labels
        if pod.annotations.get(keys.ALLOW_PREEMPTION) not in ("true", "false"):
            spared = surroundings.priority_class.get(keys.ALLOW_PREEMPTION) == "false"
            metadata["annotations"][keys.ALLOW_PREEMPTION] = "false" if spared else "true"
        return {"metadata": metadata, "spec": {"schedulerName": names[0]}}
    if not labelled:
        metadata["annotations"][keys.IGNORE] = "true"
    if config.admission.rename_ignored:
        return {"metadata": metadata, "spec": {"schedulerName": names[0]}}
    # An ignored pod that still named Berth would wait for ever.
    spec = {"schedulerName": DEFAULT_SCHEDULER} if pod.scheduler_name in names else {}
    return {"metadata": metadata, "spec": spec}


def _labels(pod: PodView, namespace: str, settings: Admission) -> dict[str, str]:
    labels = {}
    identifier = pod.labels.get(keys.APP_ID)
    if not declared_id(pod.annotations, pod.labels):
        identifier = (
            unique_id(namespace, pod.uid) if settings.generate_unique_app_id else shared_id(namespace)
        )
    if identifier:
        labels = {keys.APP_ID: identifier, keys.OLD_APP_ID_LABEL: identifier}
    if queue := pod.labels.get(keys.QUEUE):
        labels[keys.OLD_QUEUE_LABEL] = queue
    return labels
