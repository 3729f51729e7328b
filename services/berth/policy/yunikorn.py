"""Translates YuniKorn's task groups into a gang."""

import msgspec

from berth.config.settings import Config
from berth.kube.decode.pods import decode_pod
from berth.model.applications import Gang
from berth.model.pods import Pod, PodSpec
from berth.policy.gangs import GangSpec, Role
from berth.policy.placeholders import placeholder_manifest
from berth.policy.task_groups import TaskGroup, parse_parameters, parse_task_groups


def gang_spec(namespace: str, gang: Gang) -> GangSpec:
    """Raises InputError for task groups that cannot be read."""
    parameters = parse_parameters(gang.parameters)
    originator = Pod("originator", "originator", namespace, spec=PodSpec(priority=gang.priority))
    roles = tuple(_role(group, originator) for group in parse_task_groups(gang.task_groups))
    return GangSpec(roles, parameters.timeout_ms, parameters.hard)


def _role(group: TaskGroup, originator: Pod) -> Role:
    manifest = placeholder_manifest("template", originator, group, "", "", "", Config())
    return Role(group.name, group.min_member, decode_pod(msgspec.json.decode(manifest), offline=True))
