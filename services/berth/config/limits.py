"""The `limits` of a queues.yaml: what each user and each group may have in a queue and below it."""

from collections.abc import Iterator

from berth.config.blocks import Block
from berth.model.base import EMPTY, Frozen, Map

ANYONE = "*"


class Limit(Frozen, frozen=True):
    max: Map[int] = EMPTY
    max_applications: int = 0


class Limits(Frozen, frozen=True):
    users: Map[Limit] = EMPTY
    groups: Map[Limit] = EMPTY
    group_order: Map[int] = EMPTY
    """Each group's place in the file: of a user's groups, the first is charged."""

    def __bool__(self) -> bool:
        return bool(self.users or self.groups)

    def __iter__(self) -> Iterator[tuple[str, Map[Limit]]]:
        return iter((("user", self.users), ("group", self.groups)))


def parse_limits(owner: Block) -> Limits:
    """It refuses what YuniKorn refuses, so that a file means the same to both."""
    named: dict[str, dict[str, Limit]] = {"users": {}, "groups": {}}
    for block in owner.blocks("limits"):
        block.expect("limit", "users", "groups", "maxresources", "maxapplications")
        limit = Limit(block.resources("maxresources"), block.count("maxapplications"))
        if not block.texts("users") and not block.texts("groups"):
            raise block.fault("users", "or groups must name someone; '*' stands for anyone")
        if not limit.max and not limit.max_applications:
            raise block.fault("maxresources", "or maxapplications must be set")
        if limit.max and not any(limit.max.values()):
            raise block.fault("maxresources", "must allow some of at least one resource")
        for kind, limits in named.items():
            for name in block.texts(kind):
                if not name.strip():
                    raise block.fault(kind, "has an empty name")
                if name in limits:
                    raise block.fault(kind, f"names {name:.100} a second time in this queue")
                if ANYONE in limits:
                    raise block.fault(kind, f"names {name:.100} after '*', which must come last")
                limits[name] = limit
    if list(named["groups"]) == [ANYONE]:
        raise owner.fault("limits", "has the group '*' and no named group; set the queue's own max instead")
    order = Map((name, place) for place, name in enumerate(named["groups"]))
    return Limits(Map(named["users"]), Map(named["groups"]), order)


def without_limits(document: object) -> object:
    if isinstance(document, dict):
        return {key: without_limits(value) for key, value in document.items() if key != "limits"}
    return list(map(without_limits, document)) if isinstance(document, list) else document
