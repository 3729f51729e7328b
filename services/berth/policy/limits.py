"""Which of the limits for users and groups hold for an application."""

from collections.abc import Sequence

from berth.config.limits import ANYONE, Limit
from berth.policy.queue_specs import QueueSpec


def charged_group(specs: Sequence[QueueSpec], groups: Sequence[str]) -> str:
    """The one group that it is charged to, if any: the first that matches, from its leaf upwards."""
    own = {*groups, ANYONE}
    for order in (spec.limits.group_order for spec in specs):
        if named := order.keys() & own:
            return min(named, key=order.__getitem__)
    return ""


def user_part(spec: QueueSpec, user: str, always: bool) -> QueueSpec | None:
    """The user's part of a queue. Without a limit there it has none, unless `always`."""
    limit = spec.limits.users.get(user) or spec.limits.users.get(ANYONE)
    return _part(spec, f"user {user}", limit or Limit()) if limit or always else None


def group_part(spec: QueueSpec, group: str) -> QueueSpec | None:
    """Unlike the user "*", the group "*" is one pool."""
    limit = spec.limits.groups.get(group)
    return _part(spec, f"group {group}", limit) if limit else None


def _part(spec: QueueSpec, holder: str, limit: Limit) -> QueueSpec:
    return QueueSpec(path=spec.path, holder=holder, max=limit.max, max_applications=limit.max_applications)
