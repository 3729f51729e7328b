"""Which kinds of the table a configuration calls for."""

from berth.config.settings import Config
from berth.kube.calls import Resource
from berth.kube.decode.kinds import AUTOSCALING, QUEUES, SCHEDULING, TABLE, Kind
from berth.model.rounds import AUTOSCALER


def _is_on(feature: str, config: Config) -> bool:
    turned_on = {
        SCHEDULING: True,
        QUEUES: config.queues is not None,
        AUTOSCALING: AUTOSCALER in config.deciders,
    }
    return turned_on.get(feature, False)


def watched_kinds(config: Config) -> list[Kind]:
    return [kind for kind in TABLE if _is_on(kind.watched_for, config)]


def is_required(kind: Kind, config: Config) -> bool:
    return _is_on(kind.required_for, config)


def if_forbidden(kind: Kind, config: Config) -> str:
    return "nothing is scheduled" if is_required(kind, config) else kind.if_forbidden


def resource_of(kind: Kind, version: str) -> Resource:
    return Resource(kind.group, version, kind.plural, kind.name)
