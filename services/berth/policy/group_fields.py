"""The fields of a task group, read as Go reads JSON: names in any case, and unknown ones skipped."""

from collections.abc import Callable
from typing import Any

from berth.model.errors import InputError
from berth.model.names import is_label_value, is_qualified_name

# Takes a value and its path, and returns the value as Kubernetes spells it.
Reader = Callable[[Any, str], Any]


def _checked(accepts: Callable[[Any], bool], wanted: str) -> Reader:
    def read(value: Any, path: str) -> Any:
        if not accepts(value):
            raise InputError(f"{path} must be {wanted}, not {value!r:.40}")
        return value

    return read


def _integer(low: int, high: int = 2**31 - 1) -> Reader:
    return _checked(
        lambda value: type(value) is int and low <= value <= high, f"a whole number from {low} to {high}"
    )


def _choice(*choices: str) -> Reader:
    return _checked(lambda value: value in choices, "one of " + ", ".join(filter(None, choices)))


_OBJECT = _checked(lambda value: isinstance(value, dict), "an object")
_ARRAY = _checked(lambda value: isinstance(value, list), "an array")
_TEXT = _checked(lambda value: isinstance(value, str), "a string")
_KEY = _checked(lambda value: isinstance(value, str) and is_qualified_name(value), "a valid name")
_VALUE = _checked(lambda value: isinstance(value, str) and is_label_value(value), "a valid label value")
_QUANTITY = _checked(lambda value: type(value) in (str, int, float), "a quantity")


def _list(item: Reader) -> Reader:
    return lambda value, path: [item(one, f"{path}[{at}]") for at, one in enumerate(_ARRAY(value, path))]


def _map(item: Reader) -> Reader:
    return lambda value, path: {
        _KEY(key, f"a key of {path}"): item(one, f"{path}.{key}") for key, one in _OBJECT(value, path).items()
    }


def _record(*required: str, check: Callable[[Any, str], None] | None = None, **fields: Reader) -> Reader:
    spelling = {name.lower(): name for name in fields}

    def read(value: Any, path: str) -> dict[str, Any]:
        found = {}
        for key, one in _OBJECT(value, path).items():
            if (name := spelling.get(key.lower())) and one is not None:
                found[name] = fields[name](one, f"{path}.{name}")
        for name in required:
            if found.get(name, "") == "":
                raise InputError(f"{path}.{name} is missing")
        if check:
            check(found, path)
        return found

    return read


def _check_values(requirement: dict[str, Any], path: str) -> None:
    operator, count = requirement["operator"], len(requirement.get("values", ()))
    if not {"In": count > 0, "NotIn": count > 0, "Gt": count == 1, "Lt": count == 1}.get(
        operator, count == 0
    ):
        raise InputError(f"{path}.values cannot have {count} entries under the operator {operator}")


def _check_toleration(toleration: dict[str, Any], path: str) -> None:
    exists = toleration.get("operator") == "Exists"
    if exists and toleration.get("value"):
        raise InputError(f"{path}.value must be empty under the operator Exists")
    if not exists and not toleration.get("key"):
        raise InputError(f"{path}.operator must be Exists when there is no key")


def _requirements(*more: str) -> Reader:
    operator = _choice("In", "NotIn", "Exists", "DoesNotExist", *more)
    return _list(
        _record("key", "operator", check=_check_values, key=_KEY, operator=operator, values=_list(_TEXT))
    )


_SELECTOR = _record(matchLabels=_map(_VALUE), matchExpressions=_requirements())
_NODE_TERM = _record(matchExpressions=_requirements("Gt", "Lt"), matchFields=_requirements())
_POD_TERM = _record(
    "topologyKey",
    topologyKey=_KEY,
    labelSelector=_SELECTOR,
    namespaces=_list(_TEXT),
    namespaceSelector=_SELECTOR,
    matchLabelKeys=_list(_KEY),
    mismatchLabelKeys=_list(_KEY),
)
_NODE_AFFINITY = _record(
    requiredDuringSchedulingIgnoredDuringExecution=_record(
        "nodeSelectorTerms", nodeSelectorTerms=_list(_NODE_TERM)
    ),
    preferredDuringSchedulingIgnoredDuringExecution=_list(
        _record("weight", "preference", weight=_integer(1, 100), preference=_NODE_TERM)
    ),
)
_POD_AFFINITY = _record(
    requiredDuringSchedulingIgnoredDuringExecution=_list(_POD_TERM),
    preferredDuringSchedulingIgnoredDuringExecution=_list(
        _record("weight", "podAffinityTerm", weight=_integer(1, 100), podAffinityTerm=_POD_TERM)
    ),
)
_TOLERATION = _record(
    check=_check_toleration,
    key=_TEXT,
    operator=_choice("", "Equal", "Exists"),
    value=_VALUE,
    effect=_choice("", "NoSchedule", "PreferNoSchedule", "NoExecute"),
    tolerationSeconds=_integer(-(2**63), 2**63 - 1),
)
_SPREAD = _record(
    "maxSkew",
    "topologyKey",
    "whenUnsatisfiable",
    maxSkew=_integer(1),
    topologyKey=_KEY,
    whenUnsatisfiable=_choice("DoNotSchedule", "ScheduleAnyway"),
    labelSelector=_SELECTOR,
    minDomains=_integer(1),
    nodeAffinityPolicy=_choice("Honor", "Ignore"),
    nodeTaintsPolicy=_choice("Honor", "Ignore"),
    matchLabelKeys=_list(_KEY),
)

PLACEMENT_FIELDS = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")

read_groups: Reader = _list(
    _record(
        "name",
        "minMember",
        "minResource",
        name=_TEXT,
        minMember=_integer(1),
        minResource=_map(_QUANTITY),
        labels=_map(_VALUE),
        annotations=_map(_TEXT),
        nodeSelector=_map(_VALUE),
        tolerations=_list(_TOLERATION),
        affinity=_record(
            nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY
        ),
        topologySpreadConstraints=_list(_SPREAD),
    )
)
