"""Small readings of Kubernetes JSON that the simulated kubelets share."""

import structlog

from berth.hosting.clock import now_ms
from berth.kube.calls import Json, dig
from berth.model.errors import InputError
from berth.model.quantities import parse_quantity
from berth.model.times import format_time

log = structlog.get_logger()


def timestamp() -> str:
    return format_time(now_ms())


def annotated(manifest: Json, key: str, default: int = 0, scale: int = 1) -> int:
    """The annotation's quantity times `scale`, or the default if it is absent or malformed."""
    text = dig(manifest, "metadata", "annotations", key)
    try:
        return default if text is None else parse_quantity(text, scale)
    except InputError as error:
        log.warning("annotation ignored", object=manifest["metadata"]["name"], key=key, cause=str(error))
        return default


def ready_status(node: Json) -> str | None:
    conditions = dig(node, "status", "conditions") or ()
    return next((condition["status"] for condition in conditions if condition["type"] == "Ready"), None)
