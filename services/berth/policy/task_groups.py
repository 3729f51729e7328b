"""The annotations that declare a gang: its task groups and its scheduling policy."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from berth.config.hints import choices_hint
from berth.config.values import with_cpu
from berth.model import keys
from berth.model.base import EMPTY, Frozen, Map
from berth.model.errors import InputError
from berth.model.quantities import MAX_QUANTITY, PODS, parse_resources
from berth.policy.group_fields import PLACEMENT_FIELDS, read_groups

MAX_TEXT = 64 * 1024
MAX_MEMBERS = 10_000
# Every placeholder carries a copy of the annotation.
MAX_COPIED_TEXT = 32 * 1024 * 1024
DEFAULT_TIMEOUT_SECONDS = 900
MAX_TIMEOUT_SECONDS = 10**9

_STYLE, _TIMEOUT = "gangSchedulingStyle", "placeholderTimeoutInSeconds"
_MAX_WARNINGS = 10
_SECONDS = re.compile(r"\+?[0-9]{1,19}")


class TaskGroup(Frozen, frozen=True, kw_only=True):
    """Equal members of a gang, and what the placeholder of each asks for."""

    name: str
    min_member: int
    requests: Map[int] = EMPTY
    quantities: Map[str] = EMPTY
    """The requests as written."""
    labels: Map[str] = EMPTY
    annotations: Map[str] = EMPTY
    placement: str = "{}"
    """Its nodeSelector, tolerations, affinity and topologySpreadConstraints, as JSON for a pod's spec."""


class GangParameters(Frozen, frozen=True):
    timeout_ms: int = DEFAULT_TIMEOUT_SECONDS * 1000
    hard: bool = False


def parse_task_groups(text: str) -> tuple[TaskGroup, ...]:
    """Any fault refuses all the groups. Blank text, null and an empty array declare none."""
    if len(text) > MAX_TEXT:
        raise InputError(f"task-groups has {len(text)} characters; the limit is {MAX_TEXT}")
    parsed = _groups_or_fault(text)
    if isinstance(parsed, str):
        raise InputError(parsed)
    return parsed


@lru_cache(maxsize=256)
def _groups_or_fault(text: str) -> tuple[TaskGroup, ...] | str:
    try:
        document = msgspec.json.decode(text) if text.strip() else None
        groups = () if document is None else _merged(map(_group, read_groups(document, "task-groups")))
        _check_totals(groups, len(text))
    except (msgspec.DecodeError, UnicodeError) as error:
        return f"task-groups is not valid JSON ({error})"
    except RecursionError:
        return "task-groups is nested too deeply"
    except InputError as error:
        return str(error)
    return groups


def _group(fields: dict[str, Any]) -> TaskGroup:
    try:
        if PODS in fields["minResource"]:
            raise InputError("pods cannot be requested; each member counts as one")
        quantities = with_cpu(fields["minResource"])
        requests = parse_resources(quantities)
    except InputError as error:
        raise InputError(f"minResource of task group {fields['name']!r:.40}: {error}") from None
    placement = {field: fields[field] for field in PLACEMENT_FIELDS if fields.get(field)}
    return TaskGroup(
        name=fields["name"],
        min_member=fields["minMember"],
        requests=requests,
        quantities=Map({resource: str(value).strip() for resource, value in quantities.items()}),
        labels=Map(fields.get("labels", {})),
        annotations=Map(fields.get("annotations", {})),
        placement=msgspec.json.encode(placement).decode(),
    )


def _merged(groups: Iterable[TaskGroup]) -> tuple[TaskGroup, ...]:
    """YuniKorn accepts a name twice. A member names only its group, so the entries must be alike."""
    by_name: dict[str, TaskGroup] = {}
    for group in groups:
        first = by_name.get(group.name) or replace(group, min_member=0)
        if replace(group, min_member=first.min_member, quantities=first.quantities) != first:
            raise InputError(f"task group {group.name!r:.40} is declared twice, in different ways")
        by_name[group.name] = replace(first, min_member=first.min_member + group.min_member)
    return tuple(by_name.values())


def _check_totals(groups: tuple[TaskGroup, ...], text_length: int) -> None:
    members = sum(group.min_member for group in groups)
    if members > MAX_MEMBERS:
        raise InputError(f"minMember of the task groups adds up to {members}; the limit is {MAX_MEMBERS}")
    if members * text_length > MAX_COPIED_TEXT:
        raise InputError(
            f"task-groups is too long for {members} placeholders to carry; "
            f"the limit at that minMember is {MAX_COPIED_TEXT // members} characters"
        )
    totals: Counter[str] = Counter()
    for group in groups:
        totals.update({resource: amount * group.min_member for resource, amount in group.requests.items()})
    for resource, total in totals.items():
        if total > MAX_QUANTITY:
            raise InputError(
                f"minResource of the task groups adds up to more {resource} than 64 bits can count"
            )


@lru_cache(maxsize=256)
def parse_parameters(text: str) -> GangParameters:
    """What is malformed or unknown leaves the default in place."""
    pairs = dict(pair.split("=") for pair in text.split() if pair.count("=") == 1)
    timeout = pairs.get(_TIMEOUT, "")
    seconds = int(timeout) if _SECONDS.fullmatch(timeout) else 0
    return GangParameters(
        timeout_ms=min(seconds or DEFAULT_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS) * 1000,
        hard=pairs.get(_STYLE) == "Hard",
    )


def parameter_warnings(text: str) -> list[str]:
    """What `parse_parameters` passes over."""
    found = []
    for pair in text.split()[:_MAX_WARNINGS]:
        key, _, value = pair.partition("=")
        if pair.count("=") != 1:
            found.append(f"{pair[:60]!r} is not KEY=VALUE; spaces part the parameters")
        elif key not in (_STYLE, _TIMEOUT):
            found.append(f"{key[:60]!r} is unknown; {choices_hint(key, (_STYLE, _TIMEOUT))}")
        elif key == _STYLE and value not in ("Hard", "Soft"):
            found.append(f"{_STYLE} is {value[:40]!r}, neither Hard nor Soft, so the gang is Soft")
        elif key == _TIMEOUT and not _SECONDS.fullmatch(value):
            found.append(
                f"{_TIMEOUT} is {value[:40]!r}, not whole seconds, so it is {DEFAULT_TIMEOUT_SECONDS}"
            )
    return [f"{keys.PARAMETERS}: {warning}" for warning in found]
