"""Requests to the API server and its replies, as plain values."""

from functools import lru_cache
from typing import Any, Protocol
from urllib.parse import quote, urlencode

import msgspec

from berth.model.base import Frozen

Json = dict[str, Any]

# Stand-ins for an HTTP status. After NO_REPLY the request may still take effect; after NOT_SENT it cannot.
NO_REPLY = 0
NOT_SENT = -1

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"

_MAX_MESSAGE = 1000


class Resource(Frozen, frozen=True):
    group: str
    version: str
    plural: str
    kind: str = ""


PODS = Resource("", "v1", "pods", "Pod")
NODES = Resource("", "v1", "nodes", "Node")
NAMESPACES = Resource("", "v1", "namespaces", "Namespace")
CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim")
VOLUMES = Resource("", "v1", "persistentvolumes", "PersistentVolume")
CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap")
RESOURCE_CLAIMS = Resource("resource.k8s.io", "v1", "resourceclaims", "ResourceClaim")
EVENTS = Resource("events.k8s.io", "v1", "events", "Event")


@lru_cache(maxsize=1024)
def _collection(resource: Resource, namespace: str) -> str:
    parts = (
        f"/apis/{resource.group}" if resource.group else "/api",
        resource.version,
        namespace and f"namespaces/{quote(namespace, safe='')}",
        resource.plural,
    )
    return "/".join(filter(None, parts))


class Call(msgspec.Struct, frozen=True):
    """One request. The verb is get, list, create, patch or delete, as in RBAC."""

    verb: str
    resource: Resource
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    body: Json | list[Json] | None = None
    query: tuple[tuple[str, str], ...] = ()
    patch_type: str = MERGE_PATCH

    @property
    def writes(self) -> bool:
        return self.verb not in ("get", "list")

    @property
    def path(self) -> str:
        parts = (_collection(self.resource, self.namespace), quote(self.name, safe=""), self.subresource)
        path = "/".join(filter(None, parts))
        return f"{path}?{urlencode(self.query)}" if self.query else path


class Reply(Frozen, frozen=True):
    status: int
    body: bytes = b""
    retry_after: float = 0

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def absent(self) -> bool:
        """Whether the API server itself, and not a proxy before it, says that there is no such object."""
        return self.status == 404 and self.fields.get("reason") == "NotFound"

    @property
    def fields(self) -> Json:
        """The body, which for a refusal is a Status, or nothing if it is not a JSON object."""
        try:
            return self.json()
        except ValueError:
            return {}

    @property
    def message(self) -> str:
        text = str(self.fields.get("message") or self.body.decode(errors="replace")).strip()[:_MAX_MESSAGE]
        return f"HTTP {self.status}: {text}" if self.status > 0 else text

    def json(self) -> Json:
        try:
            return msgspec.json.decode(self.body, type=Json)
        except msgspec.DecodeError as error:
            raise ValueError(f"the reply is not a JSON object: {error}") from None


class Cluster(Protocol):
    async def send(self, call: Call) -> Reply:
        """Makes one attempt. A failure of the network is a reply too, never an exception."""


def dig(document: Any, *keys: str) -> Any:
    """The value at a path of keys, or None if any of them is missing."""
    for key in keys:
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document
