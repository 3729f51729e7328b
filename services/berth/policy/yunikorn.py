"""Translates YuniKorn's task groups into a gang, and a gang's places into placeholders."""

from collections.abc import Iterator
from itertools import count

import msgspec

from berth.config.settings import Config
from berth.kube.decode.pods import decode_pod
from berth.model.applications import Application, Gang
from berth.model.pods import Pod, PodSpec
from berth.policy.applications import application_id, parameters_text, task_groups_text
from berth.policy.gangs import GangSpec, Role
from berth.policy.placeholders import placeholder_manifest, placeholder_name
from berth.policy.task_groups import TaskGroup, parameter_warnings, parse_parameters, parse_task_groups


def declares_gang(pod: Pod) -> bool:
    return bool(pod.annotations and task_groups_text(pod))


def declared_gang(pod: Pod) -> Gang:
    """It has no phase yet."""
    return Gang(
        phase="",
        task_groups=task_groups_text(pod),
        parameters=parameters_text(pod),
        originator_uid=pod.uid,
        priority=pod.spec.priority,
    )


def declares_the_same(pod: Pod, gang: Gang) -> bool:
    return (task_groups_text(pod), parameters_text(pod)) == (gang.task_groups, gang.parameters)


def is_sized_for(placeholder: Pod, gang: Gang | None) -> bool:
    """One that an earlier run left behind may be of another size."""
    return task_groups_text(placeholder) in ("", gang.task_groups if gang else "")


def is_hard(gang: Gang) -> bool:
    """This can be told even of task groups that cannot be read."""
    return parse_parameters(gang.parameters).hard


def gang_warnings(gang: Gang) -> list[str]:
    return parameter_warnings(gang.parameters)


def placeholder_names(owner: Pod, gang: Gang, role: str) -> Iterator[str]:
    return (placeholder_name(application_id(owner), role, owner.uid, i, gang.attempt) for i in count())


def placeholder_for(name: str, owner: Pod, record: Application, gang: Gang, role: str, config: Config) -> str:
    """Its manifest."""
    group = next(group for group in parse_task_groups(gang.task_groups) if group.name == role)
    return placeholder_manifest(name, owner, group, record.queue, gang.task_groups, gang.parameters, config)


def gang_spec(namespace: str, gang: Gang) -> GangSpec:
    """Raises InputError for task groups that cannot be read."""
    parameters = parse_parameters(gang.parameters)
    originator = Pod("originator", "originator", namespace, spec=PodSpec(priority=gang.priority))
    roles = tuple(_role(group, originator) for group in parse_task_groups(gang.task_groups))
    return GangSpec(roles, parameters.timeout_ms, parameters.hard)


def _role(group: TaskGroup, originator: Pod) -> Role:
    manifest = placeholder_manifest("template", originator, group, "", "", "", Config())
    return Role(group.name, group.min_member, decode_pod(msgspec.json.decode(manifest), offline=True))
