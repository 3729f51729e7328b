"""What the sink and the simulated cluster refuse to do, whoever managed to write the command."""

from typing import Any

import msgspec

from berth.config.settings import Config
from berth.model.commands import (
    Command,
    CreatePlaceholder,
    DeletePlaceholder,
    Evict,
    FailPod,
    PodOrder,
    SetGroupStatus,
    TaintNode,
)
from berth.model.groups import PodGroup
from berth.model.objects import TYPES
from berth.policy.ownership import marks_placeholder


class _Only(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """Part of a pause pod. It names every field allowed, so volumes, commands and nodeName are refused."""


class _Capabilities(_Only):
    drop: list[str] = []


class _ContainerSecurity(_Only):
    privileged: bool = False
    allow_privilege_escalation: bool = False
    read_only_root_filesystem: bool = False
    capabilities: _Capabilities | None = None


class _Container(_Only):
    name: str
    image: str
    image_pull_policy: str = ""
    resources: dict[str, Any] = {}
    security_context: _ContainerSecurity = msgspec.field(default_factory=_ContainerSecurity)


class _PodSecurity(_Only):
    run_as_non_root: bool = False
    run_as_user: int | None = None
    run_as_group: int | None = None
    fs_group: int | None = None
    seccomp_profile: dict[str, Any] = {}


class _Spec(_Only):
    containers: list[_Container]
    security_context: _PodSecurity | None = None
    host_network: bool = False
    automount_service_account_token: bool = False
    scheduler_name: str = ""
    restart_policy: str = ""
    termination_grace_period_seconds: int = 0
    priority_class_name: str = ""
    priority: int = 0
    preemption_policy: str = ""
    image_pull_secrets: Any = None
    node_selector: Any = None
    tolerations: Any = None
    affinity: Any = None
    topology_spread_constraints: Any = None


class _Metadata(_Only):
    name: str
    namespace: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: Any = None


class _PausePod(_Only):
    api_version: str
    kind: str
    metadata: _Metadata
    spec: _Spec


def objection(command: Command, config: Config) -> str:
    """Why the command is out of scope on its face, or nothing. `command_rules` has what needs the object."""
    if not all(part.strip(".") for part in _address(command)):
        return "its target has no name or no UID"
    # A placeholder in a protected namespace could never be deleted again.
    removes_or_creates = isinstance(command, Evict | FailPod | DeletePlaceholder | CreatePlaceholder)
    if removes_or_creates and getattr(command, "namespace", "") in config.sink.protected_namespaces:
        return "its namespace is in sink.protectedNamespaces"
    if isinstance(command, SetGroupStatus) and not issubclass(TYPES.get(command.kind, object), PodGroup):
        return "its target is not a PodGroup"
    if isinstance(command, CreatePlaceholder) and (fault := _not_a_pause_pod(command, config)):
        return f"the manifest is not a placeholder's: {fault}"
    return ""


def _address(command: Command) -> tuple[str, ...]:
    if isinstance(command, PodOrder | SetGroupStatus):
        return command.namespace, command.name, command.uid
    if isinstance(command, CreatePlaceholder):
        return command.namespace, command.name
    return (command.node, command.uid) if isinstance(command, TaintNode) else (command.group,)


def _not_a_pause_pod(command: CreatePlaceholder, config: Config) -> str:
    try:
        pod = msgspec.json.decode(command.manifest, type=_PausePod)
    except (msgspec.DecodeError, RecursionError) as error:
        return str(error)
    metadata, containers = pod.metadata, pod.spec.containers
    if (pod.kind, metadata.namespace, metadata.name) != ("Pod", command.namespace, command.name):
        return "it is not the pod that the command names"
    if not marks_placeholder(metadata.annotations, metadata.labels):
        return "it is not marked as one"
    if [container.image for container in containers] != [config.placeholders.image]:
        return "it does not run placeholders.image alone"
    security = containers[0].security_context
    if pod.spec.host_network or security.privileged or security.allow_privilege_escalation:
        return "it asks for privileges"
    return ""
