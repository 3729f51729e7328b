"""Values that the schemas allow and no cluster would produce, drawn from the types themselves."""

from functools import cache
from random import Random
from types import NoneType
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from berth.bus.convert import is_struct, is_union
from berth.model import keys, markers
from berth.model.base import Map
from berth.model.events import BOUND_ELSEWHERE, GONE, SINK_FORMAT, SINK_PRODUCER, SOURCE_PRODUCER
from berth.model.nodes import HOSTNAME_LABEL, NODE_GROUP_LABEL, ZONE_LABEL

T = TypeVar("T")

_SIZES = (1, 2, 100, 1000, 2**15, 2**31 - 1, 2**31, 2**32, 2**53 + 1, 2**62, 2**63 - 1000, 2**63 - 1)
NUMBERS = (0, 0, *_SIZES, *_SIZES, *(-size for size in _SIZES), -(2**63))
# Mostly words that mean something in some field, since others are soon passed over.
WORDS = (
    *("", "", "a", "b", "n0", "n1", "default", "app", "é\x00", "x" * 300, str(2**63), "-1", "1e999", "true"),
    *("cpu", "memory", "pods", "nvidia.com/gpu", "memory.available", HOSTNAME_LABEL, ZONE_LABEL),
    *(
        "In",
        "NotIn",
        "Exists",
        "Gt",
        "NoSchedule",
        "PreferNoSchedule",
        "Succeeded",
        "ReplicaSet",
        "DaemonSet",
    ),
    *("Pod", "Node", "NodeGroup", "Bind", "Evict", "ScaleGroup", GONE, BOUND_ELSEWHERE, "clusterapi"),
    *(SOURCE_PRODUCER, SINK_PRODUCER, SINK_FORMAT, markers.RESTORE, markers.RELEASE, markers.UNCLAIM),
    *(f"{markers.RESERVED}applied", keys.QUEUE, keys.APP_ID, keys.TASK_GROUPS, NODE_GROUP_LABEL),
)


@cache
def _fields(struct: type[msgspec.Struct]) -> tuple[msgspec.structs.FieldInfo, ...]:
    return msgspec.structs.fields(struct)


def odd_value(random: Random, annotation: Any) -> Any:
    arguments = get_args(annotation)
    if is_struct(annotation):
        chosen = [field for field in _fields(annotation) if field.required or random.random() < 0.5]
        return annotation(**{field.name: odd_value(random, field.type) for field in chosen})
    if is_union(annotation):
        return odd_value(random, random.choice(arguments))
    if get_origin(annotation) is tuple:
        return tuple(odd_value(random, arguments[0]) for _ in range(random.choice((0, 1, 1, 2))))
    if get_origin(annotation) is Map:
        return Map(
            {random.choice(WORDS): odd_value(random, arguments[0]) for _ in range(random.randrange(3))}
        )
    choices: dict[type, tuple[object, ...]] = {
        str: WORDS,
        int: NUMBERS,
        bool: (False, True),
        NoneType: (None,),
    }
    return random.choice(choices[annotation])


def distorted(random: Random, value: T, chance: float) -> T:
    """The value with some of its parts made odd, numbers above all. The rest keeps it meaningful."""
    changed: Any = value
    if isinstance(value, msgspec.Struct):
        parts = {
            field.name: _part(random, getattr(value, field.name), field.type, chance)
            for field in _fields(type(value))
        }
        changed = type(value)(**parts)
    elif isinstance(value, tuple):
        changed = tuple(distorted(random, part, chance) for part in value)
    elif isinstance(value, Map):
        changed = Map({key: distorted(random, part, chance) for key, part in value.items()})
    elif type(value) is int and random.random() < 3 * chance:
        changed = random.choice(NUMBERS)
    result: T = changed
    return result


def _part(random: Random, value: object, annotation: Any, chance: float) -> object:
    return odd_value(random, annotation) if random.random() < chance / 2 else distorted(random, value, chance)
